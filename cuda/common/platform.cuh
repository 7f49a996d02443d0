// Everything that the kernels take from CUDA beyond its keywords, and the only inline PTX.
// tests/emulator/ replaces this one header to run the same kernels on the host.
//
// Warp operations name all 32 lanes, so every lane must reach them.
#pragma once

#include <cuda_runtime.h>

#include <atomic>
#include <cstdint>

#include "cuda/common/device.h"

namespace jaxlinalg::cuda {

constexpr unsigned kAllLanes = 0xffffffffu;

__device__ __forceinline__ char* shared_memory() {
  extern __shared__ __align__(16) char bytes[];
  return bytes;
}

__device__ __forceinline__ void sync_block() { __syncthreads(); }
__device__ __forceinline__ void sync_warp() { __syncwarp(); }
__device__ __forceinline__ bool block_any(bool value) { return __syncthreads_or(value); }
__device__ __forceinline__ bool warp_any(bool value) { return __any_sync(kAllLanes, value); }

// The value held by lane `source` of the caller's group of `width` adjacent lanes.
template <class Word>
__device__ __forceinline__ Word shuffle(Word value, int source, int width) {
  return __shfl_sync(kAllLanes, value, source, width);
}

template <class Word>
__device__ __forceinline__ Word shuffle_xor(Word value, int mask) {
  return __shfl_xor_sync(kAllLanes, value, mask);
}

// Starts a copy from global to shared memory. The caller may read it after `wait_for_copies`,
// other threads after a barrier that follows.
template <class T>
__device__ __forceinline__ void copy_async(T* shared, const T* global) {
  const auto address = static_cast<unsigned>(__cvta_generic_to_shared(shared));
  asm volatile("cp.async.ca.shared.global [%0], [%1], %2;" ::"r"(address), "l"(global),
               "n"(sizeof(T)));
}

__device__ __forceinline__ void wait_for_copies() {
  asm volatile("cp.async.wait_all;" ::: "memory");
}

// The special function unit's estimates: within 2^-22 for float and 2^-20 for double. They flush
// subnormal arguments and results to zero.
__device__ __forceinline__ float estimate_reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

__device__ __forceinline__ double estimate_reciprocal(double x) {
  asm("rcp.approx.ftz.f64 %0, %0;" : "+d"(x));
  return x;
}

__device__ __forceinline__ float estimate_rsqrt(float x) {
  asm("rsqrt.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

__device__ __forceinline__ double estimate_rsqrt(double x) {
  asm("rsqrt.approx.ftz.f64 %0, %0;" : "+d"(x));
  return x;
}

// The word that holds the sign and the exponent, and the number made of that word alone.
__device__ __forceinline__ int high_word(float x) { return __float_as_int(x); }
__device__ __forceinline__ int high_word(double x) { return __double2hiint(x); }

template <class R>
__device__ __forceinline__ R from_high_word(int word) {
  if constexpr (sizeof(R) == 4) {
    return __int_as_float(word);
  } else {
    return __hiloint2double(word, 0);
  }
}

// -1 for zero.
__device__ __forceinline__ int lowest_set_bit(unsigned bits) { return __ffs(bits) - 1; }

inline void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  cudaGetLastError();
  throw std::runtime_error(std::string("CUDA error: ") + cudaGetErrorString(status));
}

template <auto kKernel, class Arguments>
void launch(const Grid& grid, Stream stream, Arguments arguments) {
  // A kernel must ask, once on each device, for more shared memory than this.
  constexpr std::size_t kDefaultSharedBytes = 48 << 10;
  if (grid.shared_bytes > kDefaultSharedBytes) {
    const Device& device = current_device();
    require_shared_memory(device, grid.shared_bytes);
    static std::atomic<bool> asked[kMaxDevices];
    if (!asked[device.index].load(std::memory_order_acquire)) {
      check(cudaFuncSetAttribute(kKernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                 static_cast<int>(device.shared_bytes)));
      asked[device.index].store(true, std::memory_order_release);
    }
  }
  void* pointers[] = {&arguments};
  check(cudaLaunchKernel(reinterpret_cast<const void*>(kKernel), dim3(grid.checked_blocks()),
                         dim3(grid.threads), pointers, grid.shared_bytes,
                         static_cast<cudaStream_t>(stream)));
}

}  // namespace jaxlinalg::cuda
