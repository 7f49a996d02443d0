// Everything that the kernels take from CUDA beyond its keywords. PTX is found only here and in the
// other headers that tests/emulator/ replaces, to run the same kernels on the host. It is written
// out only where CUDA 12.9's cuda::ptx lacks the instruction.
//
// Warp operations name all 32 lanes, so every lane must reach them.
#pragma once

#include <cuda_runtime.h>

#include <atomic>
#include <cstdint>

#include "cuda/common/device.h"
#include "cuda/common/errors.h"

// For instructions that older cards lack, and never reach or can do without.
#if __CUDA_ARCH__ >= 900
#define JAXLINALG_FROM_SM90(...) __VA_ARGS__
#else
#define JAXLINALG_FROM_SM90(...)
#endif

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

__device__ __forceinline__ unsigned warp_ballot(bool value) {
  return __ballot_sync(kAllLanes, value);
}

// The shuffle tells the compiler that branches on the result do not divide the warp.
__device__ __forceinline__ int warp_index() {
  return __shfl_sync(kAllLanes, threadIdx.x / kWarp, 0);
}

// The value held by lane `source` of the caller's group of `width` adjacent lanes.
template <class Word>
__device__ __forceinline__ Word shuffle(Word value, int source, int width) {
  return __shfl_sync(kAllLanes, value, source, width);
}

template <class Word>
__device__ __forceinline__ Word shuffle_xor(Word value, int mask) {
  return __shfl_xor_sync(kAllLanes, value, mask);
}

// Starts a copy (cp.async) from global to shared memory, if it is `wanted`. The caller may read it
// after waiting for it, other threads after a barrier that follows. Copies of 16 bytes bypass the
// L1 cache.
template <class T>
__device__ __forceinline__ void copy_async(T* shared, const T* global, bool wanted = true) {
  const auto address = static_cast<unsigned>(__cvta_generic_to_shared(shared));
  if constexpr (sizeof(T) == 16) {
    asm volatile(
        "{.reg .pred p; setp.ne.b32 p, %2, 0; @p cp.async.cg.shared.global [%0], [%1], 16;}" ::"r"(
            address),
        "l"(global), "r"(int{wanted}));
  } else {
    asm volatile(
        "{.reg .pred p; setp.ne.b32 p, %2, 0; @p cp.async.ca.shared.global [%0], [%1], %3;}" ::"r"(
            address),
        "l"(global), "r"(int{wanted}), "n"(sizeof(T)));
  }
}

// The same for the first `bytes` of it, which may be none. The rest becomes zero.
template <class T>
__device__ __forceinline__ void copy_async_padded(T* shared, const T* global, int bytes) {
  const auto address = static_cast<unsigned>(__cvta_generic_to_shared(shared));
  if constexpr (sizeof(T) == 16) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(address), "l"(global),
                 "r"(bytes));
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %3, %2;" ::"r"(address), "l"(global),
                 "r"(bytes), "n"(sizeof(T)));
  }
}

__device__ __forceinline__ void wait_for_copies() {
  asm volatile("cp.async.wait_all;" ::: "memory");
}

// Commits a group of the caller's copies, and waits for all but the latest kPending groups.
__device__ __forceinline__ void commit_copy_group() { asm volatile("cp.async.commit_group;"); }

template <int kPending>
__device__ __forceinline__ void wait_for_copy_groups() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

// Reads 16 bytes of global memory without taking room in the L1 cache.
template <class Sixteen>
__device__ __forceinline__ Sixteen load_uncached(const Sixteen* global) {
  const uint4 words = __ldcg(reinterpret_cast<const uint4*>(global));
  Sixteen value;
  memcpy(&value, &words, sizeof value);
  return value;
}

// Asks the L2 cache for what will be read later.
__device__ __forceinline__ void prefetch(const void* global) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(global));
}

// Counters in global memory, by which blocks pass work to each other. What a block wrote before a
// barrier and `store_release`, another block sees after `load_acquire` and a barrier.
__device__ __forceinline__ int atomic_increment(int* counter) { return atomicAdd(counter, 1); }

__device__ __forceinline__ void store_release(int* counter, int value) {
  asm volatile("st.release.gpu.global.s32 [%0], %1;" ::"l"(counter), "r"(value) : "memory");
}

// `store_release` for a counter to which several blocks add one.
__device__ __forceinline__ void increment_release(int* counter) {
  asm volatile("red.release.gpu.global.add.s32 [%0], 1;" ::"l"(counter) : "memory");
}

// And for one that several blocks raise, in any order.
__device__ __forceinline__ void raise_release(int* counter, int value) {
  asm volatile("red.release.gpu.global.max.s32 [%0], %1;" ::"l"(counter), "r"(value) : "memory");
}

__device__ __forceinline__ int load_acquire(const int* counter) {
  int value;
  asm volatile("ld.acquire.gpu.global.s32 %0, [%1];" : "=r"(value) : "l"(counter) : "memory");
  return value;
}

// Eight bytes that another block sees whole, with no fence: room for a datum and its own flag.
__device__ __forceinline__ void store_relaxed(std::uint64_t* slot, std::uint64_t word) {
  asm volatile("st.relaxed.gpu.global.u64 [%0], %1;" ::"l"(slot), "l"(word) : "memory");
}

__device__ __forceinline__ std::uint64_t load_relaxed(const std::uint64_t* slot) {
  std::uint64_t word;
  asm volatile("ld.relaxed.gpu.global.u64 %0, [%1];" : "=l"(word) : "l"(slot) : "memory");
  return word;
}

__device__ __forceinline__ void atomic_max(int* largest, int value) { atomicMax(largest, value); }

// To be called between two looks at a counter.
__device__ __forceinline__ void spin_pause() { __nanosleep(20); }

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

// Never fused with an addition that follows.
__device__ __forceinline__ float rounded_product(float x, float y) { return __fmul_rn(x, y); }

// 2^x within 2^-22, from the special function unit. Subnormal results become zero.
__device__ __forceinline__ float estimate_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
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

__device__ __forceinline__ int count_set_bits(unsigned bits) { return __popc(bits); }

// Both are -1 for zero.
__device__ __forceinline__ int highest_set_bit(unsigned bits) { return 31 - __clz(bits); }
__device__ __forceinline__ int lowest_set_bit(unsigned bits) { return __ffs(bits) - 1; }

// Waits until the kernels ahead in the stream have ended (griddepcontrol.wait): see Start::kEarly.
__device__ __forceinline__ void await_earlier_kernels() {
  JAXLINALG_FROM_SM90(asm volatile("griddepcontrol.wait;" :: : "memory"));
}

void launch_kernel(const void* kernel, const Grid& grid, Stream stream, void* arguments);

template <auto kKernel, class Arguments>
void launch(const Grid& grid, Stream stream, Arguments arguments) {
  // A kernel must ask, once on each device, for more than these.
  constexpr std::size_t kDefaultSharedBytes = 48 << 10;
  constexpr int kPortableCluster = 8;
  if (grid.shared_bytes > kDefaultSharedBytes || grid.cluster > kPortableCluster) {
    const Device& device = current_device();
    require_shared_memory(device, grid.shared_bytes);
    static std::atomic<bool> asked[kMaxDevices];
    if (!asked[device.index].load(std::memory_order_acquire)) {
      check(cudaFuncSetAttribute(kKernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                 static_cast<int>(device.shared_bytes)));
      if (device.starts_early)  // Even where this stream's share has no room for such a cluster.
        check(cudaFuncSetAttribute(kKernel, cudaFuncAttributeNonPortableClusterSizeAllowed, 1));
      asked[device.index].store(true, std::memory_order_release);
    }
  }
  launch_kernel(reinterpret_cast<const void*>(kKernel), grid, stream, &arguments);
}

}  // namespace jaxlinalg::cuda
