#include <mutex>
#include <optional>
#include <utility>

#include "core/list.h"
#include "cuda/common/driver.cuh"
#include "cuda/common/wgmma.cuh"

namespace jaxlinalg::cuda {
namespace {

// Its attributes tell the host which target's code the driver chose.
__global__ void __launch_bounds__(kHasWgmma ? kWarpgroup : kWarp) probe() {}

// For blocks that each fill a multiprocessor. A part of a card may have room for fewer than a
// whole.
int largest_cluster(std::size_t shared_bytes, cudaStream_t stream) {
  check(cudaFuncSetAttribute(probe, cudaFuncAttributeMaxDynamicSharedMemorySize,
                             static_cast<int>(shared_bytes)));
  check(cudaFuncSetAttribute(probe, cudaFuncAttributeNonPortableClusterSizeAllowed, 1));
  const cudaLaunchConfig_t config{kLargestCluster, kWarp, shared_bytes, stream};
  int blocks = 1;
  check(cudaOccupancyMaxPotentialClusterSize(&blocks, probe, &config));
  return std::clamp(blocks, 1, kLargestCluster);
}

struct QueriedCard {
  Device device;
  bool under_mps, too_old;
};

// The current device, as far as it is known without a context.
const QueriedCard& current_card() {
  static QueriedCard cards[kMaxDevices];
  static std::once_flag queried[kMaxDevices];
  int index;
  check(cudaGetDevice(&index));
  if (index >= kMaxDevices) {
    throw Unsupported("only the first " + std::to_string(kMaxDevices) + " devices are served");
  }
  std::call_once(queried[index], [index] {
    const auto attribute = [index](cudaDeviceAttr which) {
      int value;
      check(cudaDeviceGetAttribute(&value, which, index));
      return value;
    };
    const int capability = capability_of(index);
    Card card = card_of(capability);
    card.shared_bytes = attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin);
    // The attribute came with conditional graphs, in which alone MPS matters.
    const bool under_mps = driver_version() >= 12030 && attribute(cudaDevAttrMpsEnabled);
    cards[index] = {{card, index, attribute(cudaDevAttrMultiProcessorCount)},
                    under_mps,
                    capability < card.capability};
  });
  return cards[index];
}

const QueriedCard& supported_card() {
  const QueriedCard& card = current_card();
  if (card.too_old) require_supported_card(card.device.index);
  return card;
}

// Adds what depends on the loaded code and on the stream's context.
Device described(Device device, cudaStream_t stream) {
  cudaFuncAttributes code;
  check(cudaFuncGetAttributes(&code, probe));
  device.has_wgmma &= code.maxThreadsPerBlock == kWarpgroup;
  device.starts_early &= code.ptxVersion >= 90;
  device.has_clusters &= code.ptxVersion >= 90;
  if (device.has_clusters) device.largest_cluster = largest_cluster(device.shared_bytes, stream);
  return device;
}

const Device& whole_device(const Device& card, cudaStream_t stream) {
  static Device devices[kMaxDevices];
  static std::once_flag queried[kMaxDevices];
  std::call_once(queried[card.index], [&] { devices[card.index] = described(card, stream); });
  return devices[card.index];
}

// Null for a stream of the whole card.
CUgreenCtx green_context_of(cudaStream_t stream) {
  if (driver_version() < 12040) return nullptr;
  static const auto get = driver_function<decltype(cuStreamGetGreenCtx)>("cuStreamGetGreenCtx");
  CUgreenCtx context = nullptr;
  // A new thread has no context until the runtime gives it the primary one.
  if (const CUresult status = get(stream, &context); status != CUDA_ERROR_INVALID_CONTEXT)
    check(status);
  return context;
}

// A thread remembers the last one, by its id, since a later context may get the same address.
const Device& partial_device(const Device& card, CUgreenCtx context, cudaStream_t stream) {
  static const auto convert = driver_function<decltype(cuCtxFromGreenCtx)>("cuCtxFromGreenCtx");
  static const auto get_id = driver_function<decltype(cuCtxGetId)>("cuCtxGetId");
  static const auto get_resource =
      driver_function<decltype(cuGreenCtxGetDevResource)>("cuGreenCtxGetDevResource");
  thread_local std::optional<unsigned long long> known;
  thread_local Device device;
  CUcontext plain;
  unsigned long long id;
  check(convert(&plain, context));
  check(get_id(plain, &id));
  if (id == known) return device;
  CUdevResource share;
  check(get_resource(context, &share, CU_DEV_RESOURCE_TYPE_SM));
  device = described(card, stream);
  device.multiprocessors = static_cast<int>(share.sm.smCount);
  device.partial = true;
  known = id;
  return device;
}

bool is_capturing(cudaStream_t stream) {
  cudaStreamCaptureStatus status;
  check(cudaStreamIsCapturing(stream, &status));
  return status != cudaStreamCaptureStatusNone;
}

thread_local Device selected;

}  // namespace

void require_code() {
  supported_card();
  cudaFuncAttributes code;
  check(cudaFuncGetAttributes(&code, probe));
}

void select_stream(Stream untyped) {
  const auto stream = static_cast<cudaStream_t>(untyped);
  const auto& [card, under_mps, too_old] = supported_card();
  const CUgreenCtx context = green_context_of(stream);
  selected = context ? partial_device(card, context, stream) : whole_device(card, stream);
  selected.cooperative_launches = !(under_mps && is_capturing(stream));
}

const Device& current_device() { return selected; }

const Device& planning_device() {
  static const Device hopper{card_of(90), 0, 132};
  int count = 0;
  if (cudaGetDeviceCount(&count) == cudaSuccess && count > 0 && !current_card().too_old)
    return current_card().device;
  cudaGetLastError();
  return hopper;
}

void launch_kernel(const void* kernel, const Grid& grid, Stream stream, void* arguments) {
  cudaLaunchAttribute attributes[2];
  cudaLaunchConfig_t config{grid.checked_blocks(),
                            static_cast<unsigned>(grid.threads),
                            grid.shared_bytes,
                            static_cast<cudaStream_t>(stream),
                            attributes,
                            0};
  const auto ask = [&](cudaLaunchAttributeID id) -> cudaLaunchAttributeValue& {
    attributes[config.numAttrs].id = id;
    return attributes[config.numAttrs++].val;
  };
  if (grid.cluster > 1)
    ask(cudaLaunchAttributeClusterDimension).clusterDim = {static_cast<unsigned>(grid.cluster), 1,
                                                           1};
  // Before CUDA 12.3, a graph has no edge for an early start.
  const bool may_start_early = current_device().starts_early && driver_version() >= 12030;
  if (grid.start == Start::kCooperative) {
    ask(cudaLaunchAttributeCooperative).cooperative = 1;
  } else if (grid.start == Start::kEarly && may_start_early) {
    ask(cudaLaunchAttributeProgrammaticStreamSerialization).programmaticStreamSerializationAllowed =
        1;
  }
  check(cudaLaunchKernelExC(&config, kernel, &arguments));
}

}  // namespace jaxlinalg::cuda

// In a green context no jobs run side by side. After an exception, the next call selects its device
// afresh.
void jaxlinalg::with_share(double share, const std::function<void()>& job) {
  if (cuda::selected.partial) return job();
  const cuda::Device whole = std::exchange(cuda::selected, cuda::selected.with_share(share));
  job();
  cuda::selected = whole;
}
