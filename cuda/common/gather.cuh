// Lets the blocks of a cluster, or a lone block, pool what each has put in its shared memory.
//
// Rounds take turns with two sets of places. That is enough, since no block can finish a round
// before all have begun it.
#pragma once

#include "cuda/common/cluster.cuh"
#include "cuda/common/scalar.cuh"

namespace jaxlinalg::cuda {

class alignas(16) Gather {
 public:
  // Also a barrier for the cluster.
  JAXLINALG_INLINE void open(int blocks) {
    if (blocks > 1 && threadIdx.x < 2) inboxes_[threadIdx.x].open();
    meet(blocks);
  }

  // Sends the packs at place(0) to place(sent - 1) to all other blocks, and waits for `received`
  // packs from them. Begins with a barrier for the block.
  template <int kThreads, class Place>
  JAXLINALG_INLINE void pool(int blocks, unsigned round, int sent, int received, Place place) {
    sync_block();
    if (blocks == 1) return;
    Inbox& inbox = inboxes_[round % 2];
    const int own = blockIdx.x % blocks;
#pragma unroll 1
    for (int step = 1 + threadIdx.x / kWarp; step < blocks; step += kThreads / kWarp) {
      const int block = own + step - (own + step < blocks ? 0 : blocks);
#pragma unroll 1
      for (int i = threadIdx.x % kWarp; i < sent; i += kWarp)
        inbox.deliver(*place(i), place(i), block);
    }
    if (threadIdx.x == kThreads - 1) inbox.expect(16 * received);
    inbox.wait(round / 2);
  }

 private:
  Inbox inboxes_[2];
};

}  // namespace jaxlinalg::cuda
