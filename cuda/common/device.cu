#include <mutex>

#include "cuda/common/platform.cuh"

namespace jaxlinalg::cuda {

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
  });
  return devices[index];
}

const Device& planning_device() {
  static const Device hopper{0, 132, 232448};
  int count = 0;
  if (cudaGetDeviceCount(&count) == cudaSuccess && count > 0) return current_device();
  cudaGetLastError();
  return hopper;
}

}  // namespace jaxlinalg::cuda
