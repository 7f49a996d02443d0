// Warp specialization: mbarriers, named barriers, TMA copies (from sm_90) and Hopper's setmaxnreg.
// tests/emulator/ replaces this header.
#pragma once

#include <cuda/ptx>

#include "cuda/common/platform.cuh"

namespace jaxlinalg::cuda {

namespace ptx = ::cuda::ptx;

// Bytes to copy. Their addresses and number are multiples of 16.
struct Transfer {
  void* shared;
  const void* global;
  int bytes;
};

// PTX's mbarrier, in shared memory. It goes through phases, numbered from zero. Each ends when all
// its parties have arrived, and all the bytes expected in it have landed. What a party wrote
// before, those who waited see.
class Mbarrier {
 public:
  // A barrier of the block must follow.
  __device__ __forceinline__ void init(int parties) { ptx::mbarrier_init(&state_, parties); }

  __device__ __forceinline__ void arrive() { ptx::mbarrier_arrive(&state_); }

  // Arrives, and makes the phase last until copies of so many bytes have landed too.
  __device__ __forceinline__ void arrive_expect_tx(int bytes) {
    ptx::mbarrier_arrive_expect_tx(ptx::sem_release, ptx::scope_cta, ptx::space_shared, &state_,
                                   bytes);
  }

  // Starts such a copy, by the TMA unit. Its addresses and size are multiples of 16.
  __device__ __forceinline__ void tma_load(void* shared, const void* global, int bytes) {
    ptx::cp_async_bulk(ptx::space_shared, ptx::space_global, shared, global, bytes, &state_);
  }

  // Arrives, and makes the phase last until the caller's `copy_async` copies have landed too.
  __device__ __forceinline__ void arrive_after_copies() {
    track_copies();
    arrive();
  }

  // A whole warp arrives as one party, with copies that the phase waits for. The second may be
  // empty.
  __device__ __forceinline__ void arrive_with(Transfer first, Transfer second) {
    const int lane = threadIdx.x % kWarp;
#if __CUDA_ARCH__ >= 900
    sync_warp();
    if (lane == 0) {
      arrive_expect_tx(first.bytes + second.bytes);
      tma_load(first.shared, first.global, first.bytes);
      if (second.bytes > 0) tma_load(second.shared, second.global, second.bytes);
    }
    sync_warp();
#else
    for (const Transfer& each : {first, second}) {
#pragma unroll 4
      for (int i = lane; i < each.bytes / 16; i += kWarp)
        copy_async(static_cast<uint4*>(each.shared) + i,
                   static_cast<const uint4*>(each.global) + i);
    }
    track_copies();
    sync_warp();
    if (lane == 0) arrive();
#endif
  }

  // For the current phase, or the one before, which may be -1.
  __device__ __forceinline__ bool has_ended(int phase) {
    return ptx::mbarrier_test_wait_parity(&state_, phase & 1);
  }

  // Until it has. Around ptx::mbarrier_try_wait_parity, ptxas would yield even when there is no
  // need to wait.
  __device__ __forceinline__ void wait(int phase) {
#if __CUDA_ARCH__ >= 900
    asm volatile(
        "{.reg .pred p; again: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1;"
        "@!p bra again;}" ::"r"(address()),
        "r"(phase & 1)
        : "memory");
#else
    while (!has_ended(phase)) spin_pause();
#endif
  }

 protected:
  std::uint64_t state_;

 private:
  __device__ __forceinline__ unsigned address() { return __cvta_generic_to_shared(this); }

  __device__ __forceinline__ void track_copies() {
    asm volatile("cp.async.mbarrier.arrive.shared.b64 [%0];" ::"r"(address()) : "memory");
  }
};

// Lets the caller's later TMA copies see what it has observed of other blocks' writes.
__device__ __forceinline__ void fence_proxy_async_global() {
  JAXLINALG_FROM_SM90(ptx::fence_proxy_async(ptx::space_global));
}

// Orders the caller's accesses to shared memory before those of wgmma or TMA that follow a barrier.
__device__ __forceinline__ void fence_proxy_async_shared() {
  JAXLINALG_FROM_SM90(ptx::fence_proxy_async(ptx::space_shared));
}

// A named barrier (barrier.sync, barrier.arrive) for whole warps of `threads` in all, some of which
// may pass it without waiting. Its name is a number from 1 to 15. The warps may be at different
// instructions.
__device__ __forceinline__ void named_barrier_sync(int name, int threads) {
  asm volatile("barrier.sync %0, %1;" ::"r"(name), "r"(threads) : "memory");
}

__device__ __forceinline__ void named_barrier_arrive(int name, int threads) {
  asm volatile("barrier.arrive %0, %1;" ::"r"(name), "r"(threads) : "memory");
}

// All four warps of a warpgroup give up registers, or wait to get them, until each thread has this
// many.
template <int kRegisters>
__device__ __forceinline__ void setmaxnreg_dec() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

template <int kRegisters>
__device__ __forceinline__ void setmaxnreg_inc() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

}  // namespace jaxlinalg::cuda
