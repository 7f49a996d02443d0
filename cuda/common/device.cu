#include <mutex>

#include "cuda/common/platform.cuh"

namespace jaxlinalg::cuda {
namespace {

__global__ void probe() {}

// Clusters lie within groups of multiprocessors, whose sizes differ from card to card.
void count_clusters(Device& device) {
  device.largest_cluster = 1;
  device.clusters[1] = device.multiprocessors;
  cudaFuncAttributes code;
  check(cudaFuncGetAttributes(&code, probe));
  if (code.ptxVersion < 90) return;
  check(cudaFuncSetAttribute(probe, cudaFuncAttributeMaxDynamicSharedMemorySize,
                             static_cast<int>(device.shared_bytes)));
  check(cudaFuncSetAttribute(probe, cudaFuncAttributeNonPortableClusterSizeAllowed, 1));
  for (unsigned blocks = 2; blocks <= kLargestCluster; ++blocks) {
    cudaLaunchAttribute size{cudaLaunchAttributeClusterDimension};
    size.val.clusterDim = {blocks, 1, 1};
    const cudaLaunchConfig_t config{blocks, kWarp, device.shared_bytes, nullptr, &size, 1};
    const cudaError_t status =
        cudaOccupancyMaxActiveClusters(&device.clusters[blocks], probe, &config);
    if (status != cudaSuccess || device.clusters[blocks] == 0) break;
    device.largest_cluster = static_cast<int>(blocks);
  }
  cudaGetLastError();
  if (knob("SHOW", 0))
    for (int c : device.clusters) printf("%d ", c);
}

}  // namespace

const Device& current_device() {
  static Device devices[kMaxDevices];
  static std::once_flag queried[kMaxDevices];
  int index;
  check(cudaGetDevice(&index));
  if (index >= kMaxDevices) {
    throw Unsupported("only the first " + std::to_string(kMaxDevices) + " devices are served");
  }
  std::call_once(queried[index], [index] {
    int multiprocessors, shared_bytes;
    check(cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, index));
    check(cudaDeviceGetAttribute(&shared_bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin, index));
    devices[index] = {index, multiprocessors, static_cast<std::size_t>(shared_bytes)};
    count_clusters(devices[index]);
  });
  return devices[index];
}

const Device& planning_device() {
  static const Device hopper{0, 132, 232448, kLargestCluster};
  int count = 0;
  if (cudaGetDeviceCount(&count) == cudaSuccess && count > 0) return current_device();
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
  if (grid.start == Start::kTogether) {
    ask(cudaLaunchAttributeCooperative).cooperative = 1;
  } else if (grid.start == Start::kEarly && current_device().largest_cluster > 1 &&
             knob("EARLY", 1)) {
    ask(cudaLaunchAttributeProgrammaticStreamSerialization).programmaticStreamSerializationAllowed =
        1;
  }
  check(cudaLaunchKernelExC(&config, kernel, &arguments));
}

}  // namespace jaxlinalg::cuda
