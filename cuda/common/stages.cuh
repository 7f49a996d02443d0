// What lets the warps of a Hopper block take different roles: barriers in shared memory that do not
// stop those who arrive, and a trade of registers. tests/emulator/ replaces this header.
#pragma once

#include "cuda/common/platform.cuh"

namespace jaxlinalg::cuda {

// Goes through phases, numbered from zero. Each ends when all its parties have arrived, and all the
// bytes expected in it have landed. What a party wrote before, those who waited see.
class StageBarrier {
 public:
  // A barrier of the block must follow.
  __device__ __forceinline__ void reset(int parties) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address(this)), "r"(parties)
                 : "memory");
  }

  __device__ __forceinline__ void arrive() {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address(this)) : "memory");
  }

  // Arrives, and makes the phase last until copies of so many bytes have landed too.
  __device__ __forceinline__ void arrive_expecting(int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address(this)),
                 "r"(bytes)
                 : "memory");
  }

  // Starts such a copy. Its addresses and size are multiples of 16.
  __device__ __forceinline__ void copy(void* shared, const void* global, int bytes) {
    asm volatile(
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::
            "r"(address(shared)),
        "l"(global), "r"(bytes), "r"(address(this))
        : "memory");
  }

  // Waits for the end of the current phase, or returns at once for the one before, which may be -1.
  __device__ __forceinline__ void wait(int phase) {
    JAXLINALG_HOPPER_ASM(
        "{.reg .pred p; again: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1;"
        "@!p bra again;}" ::"r"(address(this)),
        "r"(phase & 1) : "memory");
  }

 protected:
  __device__ __forceinline__ static unsigned address(const void* shared) {
    return static_cast<unsigned>(__cvta_generic_to_shared(shared));
  }

 private:
  std::uint64_t state_;
};

// Lets the caller's later bulk copies see what it has observed of other blocks' writes.
__device__ __forceinline__ void show_to_copies() {
  asm volatile("fence.proxy.async.global;" ::: "memory");
}

// A barrier for whole warps of `threads` in all, some of which may pass it without waiting. Its
// name is a number from 1 to 15. The warps may be at different instructions.
__device__ __forceinline__ void sync_at(int name, int threads) {
  asm volatile("barrier.sync %0, %1;" ::"r"(name), "r"(threads) : "memory");
}

__device__ __forceinline__ void pass_by(int name, int threads) {
  asm volatile("barrier.arrive %0, %1;" ::"r"(name), "r"(threads) : "memory");
}

// All four warps of a warpgroup give up registers, or wait to get them, until each thread has this
// many.
template <int kRegisters>
__device__ __forceinline__ void shrink_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

template <int kRegisters>
__device__ __forceinline__ void grow_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

}  // namespace jaxlinalg::cuda
