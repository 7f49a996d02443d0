// What the warps of a panel's cluster send each other in a step, and where that lies.
//
// Owners send the tail to all blocks, and get the sums of their rows from all. Nothing of a step is
// sent before its whole tail has arrived, by when all have read the last step's. So one inbox is
// enough.
#pragma once

#include "cuda/common/cluster.cuh"
#include "cuda/common/tuning.h"
#include "cuda/eigh/half_triangle.cuh"
#include "cuda/eigh/half_vectors.cuh"

namespace jaxlinalg::cuda::eigh {

struct HalfPanel : Remainder<float> {
  HalfScratch scratch;
  HalfLayout layout;
};

class HalfExchange {
 public:
  // An owner's or a block's sums, for each lane: u^T t and z^T t of its step, a part of the
  // diagonal's t^T A t, and t^T t if it is even or e^T A t if it is odd. The first block adds, for
  // each lane, u and z at the pivot, the entry above the tail, and the pivot's own.
  using Scalars = Pack<float>[kWarp];

  struct alignas(16) Head {
    ClusterMbarrier tail_arrived, scalars_arrived, sums_arrived;
    Mbarrier multiplied;                            // by the block's multipliers
    Mbarrier dotted, added;                         // by its owners
    alignas(16) float quadratics[kLargestCluster];  // each block's part of t^T A t
    float quadratics_of_lanes[HalfLayout::kWarps][kWarp];
  };

  __host__ __device__ constexpr explicit HalfExchange(const HalfLayout& layout)
      : tail_(sizeof(Head) + layout.owners * sizeof(HalfVectors)),
        of_owners_(tail_ + 2 * layout.owning_blocks * layout.slice()),
        of_blocks_(of_owners_ + (layout.owners + 1) * sizeof(Scalars)),
        sums_(of_blocks_ + (layout.owning_blocks + 1) * sizeof(Scalars)),
        end_(round_up<int>(sums_ + layout.blocks * layout.slice() * sizeof(float), 128)) {}

  __host__ __device__ constexpr int shared_bytes() const { return end_; }

  JAXLINALG_INLINE static Head& head() { return *at<Head>(0); }
  JAXLINALG_INLINE static HalfVectors* vectors() { return at<HalfVectors>(sizeof(Head)); }
  JAXLINALG_INLINE Halves* tail() const { return at<Halves>(tail_); }
  JAXLINALG_INLINE Scalars* of_owners() const { return at<Scalars>(of_owners_); }
  JAXLINALG_INLINE Scalars* of_blocks() const { return at<Scalars>(of_blocks_); }
  JAXLINALG_INLINE float* sums() const { return at<float>(sums_); }  // a slice from each block

 private:
  template <class T>
  JAXLINALG_INLINE static T* at(int offset) {
    return reinterpret_cast<T*>(shared_memory() + offset);
  }

  int tail_, of_owners_, of_blocks_, sums_, end_;
};

}  // namespace jaxlinalg::cuda::eigh
