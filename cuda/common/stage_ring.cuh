// A ring of stages in shared memory, which producer warps fill and consumer warps empty.
#pragma once

#include "cuda/common/mbarrier.cuh"
#include "cuda/common/scalar.cuh"

namespace jaxlinalg::cuda {

// One thread's place in the ring. Every consumer releases a stage for itself, which racecheck can
// follow.
template <int kStages>
class StageRing {
 public:
  struct Barriers {
    Mbarrier full[kStages], empty[kStages];

    // A barrier of the block must follow.
    JAXLINALG_INLINE void init(int arrivals_to_fill, int consumers) {
      if (threadIdx.x != 0) return;
#pragma unroll
      for (int i = 0; i < kStages; ++i) full[i].init(arrivals_to_fill), empty[i].init(consumers);
    }
  };

  JAXLINALG_INLINE explicit StageRing(Barriers& barriers) : barriers_(barriers) {}

  // Calls copy(stage, the barrier to arrive at) once the next stage is empty.
  template <class Copy>
  JAXLINALG_INLINE void produce(Copy copy) {
    barriers_.empty[stage_].wait(phase_ - 1);
    copy(stage_, barriers_.full[stage_]);
    advance();
  }

  // Returns the next stage, once it is full.
  JAXLINALG_INLINE int acquire() {
    barriers_.full[stage_].wait(phase_);
    return stage_;
  }

  // Without the fence, a TMA copy can overtake the last reads of the stage.
  JAXLINALG_INLINE void release_to_tma() {
    fence_proxy_async_shared();
    release();
  }

  JAXLINALG_INLINE void release() {
    barriers_.empty[stage_].arrive();
    advance();
  }

 private:
  JAXLINALG_INLINE void advance() {
    if (++stage_ == kStages) stage_ = 0, phase_ ^= 1;
  }

  Barriers& barriers_;
  int stage_ = 0, phase_ = 0;
};

}  // namespace jaxlinalg::cuda
