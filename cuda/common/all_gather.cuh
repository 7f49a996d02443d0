// An all-gather in distributed shared memory, for the blocks of a cluster or a lone block.
//
// Rounds take turns with two sets of places. That is enough, since no block can finish a round
// before all have begun it.
#pragma once

#include "cuda/common/cluster.cuh"
#include "cuda/common/scalar.cuh"

namespace jaxlinalg::cuda {

class alignas(16) AllGather {
 public:
  // Also a barrier for the cluster.
  JAXLINALG_INLINE void init(int blocks) {
    // A loop, so that it branches. Racecheck takes a predicated one for a write by every thread.
#pragma unroll 1
    for (int i = 0; i < (blocks > 1 && threadIdx.x == 0 ? 2 : 0); ++i) barriers_[i].init();
    sync_cluster_or_block(blocks);
  }

  // Sends the packs at place(0) to place(sent - 1) to all other blocks, and waits for `received`
  // packs from them. Begins with a barrier for the block, whose size is kThreads unless that is 0.
  template <int kThreads, class Place>
  JAXLINALG_INLINE void run(int blocks, unsigned round, int sent, int received, Place place) {
    sync_block();
    if (blocks == 1) return;
    ClusterMbarrier& barrier = barriers_[round % 2];
    const int threads = kThreads > 0 ? kThreads : blockDim.x;
    const int own = blockIdx.x % blocks;
#pragma unroll 1
    for (int step = 1 + threadIdx.x / kWarp; step < blocks; step += threads / kWarp) {
      const int block = own + step - (own + step < blocks ? 0 : blocks);
#pragma unroll 1
      for (int i = threadIdx.x % kWarp; i < sent; i += kWarp)
        barrier.store_async(*place(i), place(i), block);
    }
    if (threadIdx.x == threads - 1) barrier.expect_tx(16 * received);
    barrier.wait(round / 2);
  }

 private:
  ClusterMbarrier barriers_[2];
};

}  // namespace jaxlinalg::cuda
