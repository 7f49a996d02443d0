// The streams on which part of a call runs beside the rest. Events tie them to the caller's, so a
// graph captures both.
#include <array>
#include <optional>
#include <vector>

#include "core/list.h"
#include "cuda/common/driver.cuh"

namespace jaxlinalg::cuda {
namespace {

CUcontext context_of(cudaStream_t stream) {
  CUcontext context;
  CUgreenCtx green;
  if (driver_version() >= 12050) {
    check(driver_function<decltype(cuStreamGetCtx_v2)>("cuStreamGetCtx")(stream, &context, &green));
  } else {
    check(driver_function<decltype(cuStreamGetCtx)>("cuStreamGetCtx")(stream, &context));
  }
  return context;
}

class SideStream {
 public:
  // In the caller's context. The thread's may be a green one, which this would outlive.
  explicit SideStream(cudaStream_t caller) {
    CUcontext context = context_of(caller);
    check(driver_function<decltype(cuCtxPushCurrent)>("cuCtxPushCurrent")(context));
    cudaError_t status = cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking);
    if (status == cudaSuccess) status = cudaEventCreateWithFlags(&event_, cudaEventDisableTiming);
    check(driver_function<decltype(cuCtxPopCurrent)>("cuCtxPopCurrent")(&context));
    check(status);
  }

  SideStream(const SideStream&) = delete;

  // These fail, harmlessly, if the runtime has already shut down.
  ~SideStream() {
    cudaEventDestroy(event_);
    cudaStreamDestroy(stream_);
  }

  cudaStream_t stream() const { return stream_; }
  cudaEvent_t event() const { return event_; }

  cudaError_t lead(cudaStream_t caller) const {
    const cudaError_t status = cudaEventRecord(event_, stream_);
    return status == cudaSuccess ? cudaStreamWaitEvent(caller, event_) : status;
  }

 private:
  cudaStream_t stream_ = nullptr;
  cudaEvent_t event_ = nullptr;
};

// A thread keeps them for the streams that it used last, so that those do not hold up each other.
// Number 0 serves look-ahead, and the others lists.
const SideStream& side_stream_of(cudaStream_t caller, int number) {
  struct Slot {
    int device, number;
    cudaStream_t caller;
    std::optional<SideStream> side;
  };
  thread_local std::array<Slot, 64> slots;
  thread_local std::size_t taken = 0;
  const int device = current_device().index;
  for (const Slot& slot : slots) {
    if (slot.side && slot.device == device && slot.caller == caller && slot.number == number)
      return *slot.side;
  }
  Slot& slot = slots[taken++ % slots.size()];
  if (!slot.side || slot.device != device) slot.side.emplace(caller);
  slot.device = device;
  slot.number = number;
  slot.caller = caller;
  return *slot.side;
}

// Zero outside a capture.
unsigned long long capture_of(cudaStream_t stream) {
  cudaStreamCaptureStatus status;
  unsigned long long id = 0;
  check(cudaStreamGetCaptureInfo(stream, &status, &id));
  return status == cudaStreamCaptureStatusNone ? 0 : id + 1;
}

// As side_by_side. The first lane is the caller's stream, and gets its job before the others are
// even asked for.
template <class Job>
void fork(cudaStream_t caller, int first_number, std::span<const int> lanes, Job job) {
  const cudaEvent_t start =
      std::ranges::max(lanes) > 0 ? side_stream_of(caller, first_number).event() : nullptr;
  if (start) check(cudaEventRecord(start, caller));
  std::vector<Stream> streams{caller};
  std::vector<const SideStream*> forked;
  const auto another = [&](int number) -> Stream {
    const SideStream& side = side_stream_of(caller, number);
    // A stream stays in a capture until that ends, and cannot join another.
    const auto capture = capture_of(side.stream());
    if (capture && capture != capture_of(caller)) return caller;
    check(cudaStreamWaitEvent(side.stream(), start));
    forked.push_back(&side);
    return side.stream();
  };
  try {
    for (int i = 0; i < std::ssize(lanes); ++i) {
      if (lanes[i] == std::ssize(streams)) streams.push_back(another(first_number + lanes[i] - 1));
      job(i, streams[lanes[i]]);
    }
  } catch (...) {
    // The caller is about to free the workspace. The first error is the one to report.
    for (const SideStream* side : forked) {
      if (side->lead(caller) != cudaSuccess) cudaGetLastError();
    }
    throw;
  }
  for (const SideStream* side : forked) check(side->lead(caller));
}

}  // namespace

void fork_join(Stream stream, const std::function<void()>& urgent,
               const std::function<void(Stream)>& other) {
  fork(static_cast<cudaStream_t>(stream), 0, std::array{0, 1},
       [&](int i, Stream own) { i == 0 ? urgent() : other(own); });
}

}  // namespace jaxlinalg::cuda

namespace jaxlinalg {

// The jobs of a green context stay in it.
void side_by_side(Stream stream, std::span<const int> lanes,
                  const std::function<void(int, Stream)>& job) {
  if (!cuda::current_device().partial)
    return cuda::fork(static_cast<cudaStream_t>(stream), 1, lanes, job);
  for (int i = 0; i < std::ssize(lanes); ++i) job(i, stream);
}

}  // namespace jaxlinalg
