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
  cudaError_t follow(cudaStream_t caller) const { return order(caller, stream_); }
  cudaError_t lead(cudaStream_t caller) const { return order(stream_, caller); }

 private:
  cudaError_t order(cudaStream_t first, cudaStream_t second) const {
    const cudaError_t status = cudaEventRecord(event_, first);
    return status == cudaSuccess ? cudaStreamWaitEvent(second, event_) : status;
  }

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

// Calls enqueue(streams), of which the first is the caller's and `count` more follow it.
template <class Enqueue>
void fork(cudaStream_t caller, int first_number, int count, Enqueue enqueue) {
  std::vector<Stream> streams{caller};
  std::vector<const SideStream*> forked;
  try {
    for (int i = 0; i < count; ++i) {
      const SideStream& side = side_stream_of(caller, first_number + i);
      // A stream stays in a capture until that ends, and cannot join another.
      const auto capture = capture_of(side.stream());
      if (capture && capture != capture_of(caller)) {
        streams.push_back(caller);
        continue;
      }
      check(side.follow(caller));
      forked.push_back(&side);
      streams.push_back(side.stream());
    }
    enqueue(streams);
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
  fork(static_cast<cudaStream_t>(stream), 0, 1, [&](const std::vector<Stream>& streams) {
    urgent();
    other(streams[1]);
  });
}

}  // namespace jaxlinalg::cuda

namespace jaxlinalg {

// Jobs take turns with the streams. Those of a green context stay in it.
void side_by_side(Stream stream, int jobs, const std::function<void(int, Stream)>& job) {
  constexpr int kMostStreams = 8;  // the driver's queues
  const int count = cuda::current_device().partial ? 1 : std::min(jobs, kMostStreams);
  cuda::fork(static_cast<cudaStream_t>(stream), 1, count - 1,
             [&](const std::vector<Stream>& streams) {
               for (int i = 0; i < jobs; ++i) job(i, streams[i % count]);
             });
}

}  // namespace jaxlinalg
