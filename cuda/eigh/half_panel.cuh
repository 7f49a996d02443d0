// Reduces 32 columns as LAPACK's xLATRD does, with the products taken from the float16 image.
//
// A step multiplies by the column's raw tail t, which needs no norm.
#pragma once

#include "cuda/eigh/half_owner.cuh"

namespace jaxlinalg::cuda::eigh {

class HalfReducer {
 public:
  static constexpr int kThreads = HalfLayout::kWarps * kWarp;

  static constexpr std::size_t shared_bytes(const HalfLayout& layout) {
    return HalfExchange(layout).shared_bytes() + HalfTriangle::shared_bytes(layout);
  }

  JAXLINALG_INLINE static void run(const HalfPanel& p) {
    const int matrix = blockIdx.x / p.layout.blocks, block = blockIdx.x % p.layout.blocks;
    const int warp = warp_index(), multipliers = p.layout.multipliers();
    HalfExchange::Head& head = HalfExchange::head();
    if (threadIdx.x < kLargestCluster) head.quadratics[threadIdx.x] = 0;
    head.quadratics_of_lanes[warp][threadIdx.x % kWarp] = 0;
    if (threadIdx.x == 0) {
      head.multiplied.init(multipliers * kWarp);
      head.dotted.init(p.layout.owners * kWarp);
      head.added.init(p.layout.owners * kWarp);
      head.tail_arrived.init();
      head.scalars_arrived.init();
      head.sums_arrived.init();
    }
    HalfReducer multiplier(p, matrix, block);
    multiplier.triangle_.assign_slots(multipliers);
    sync_cluster();
    await_earlier_kernels();
    if (warp < multipliers) {
      multiplier.multiply();
    } else if (block < p.layout.owning_blocks) {
      HalfOwner(p, matrix, block, warp - multipliers).run();
    }
    sync_cluster();
  }

 private:
  JAXLINALG_INLINE HalfReducer(const HalfPanel& p, int matrix, int block)
      : p_(p),
        exchange_(p.layout),
        block_(block),
        triangle_(p.layout, block,
                  reinterpret_cast<const HalfTile*>(&p.scratch.image(matrix, 0, 0)),
                  shared_memory() + exchange_.shared_bytes()) {}

  JAXLINALG_INLINE void multiply() {
    HalfExchange::Head& head = HalfExchange::head();
    triangle_.load();
#pragma unroll 1
    for (int j = 0; j < HalfPanels::kWidth; ++j) {
      if (threadIdx.x == 0)
        head.tail_arrived.expect_tx(2 * p_.layout.owning_blocks * p_.layout.slice());
      sync_warp();
      head.tail_arrived.wait(j);
      head.quadratics_of_lanes[threadIdx.x / kWarp][threadIdx.x % kWarp] =
          triangle_.multiply(exchange_.tail()->at);
      head.multiplied.arrive();
      head.multiplied.wait(2 * j);
      send_sums();
      // The next tail implies this, but by way of other blocks, which racecheck does not follow.
      head.multiplied.arrive();
      head.multiplied.wait(2 * j + 1);
    }
    wait_for_copies();
  }

  // To the blocks that own the rows.
  JAXLINALG_INLINE void send_sums() const {
    HalfExchange::Head& head = HalfExchange::head();
    const int slice = p_.layout.slice(), lane = threadIdx.x % kWarp,
              threads = p_.layout.multipliers() * kWarp;
    if (warp_index() == 0) {
      float sum = 0;
#pragma unroll
      for (int warp = 0; warp < HalfLayout::kWarps; ++warp)
        sum += head.quadratics_of_lanes[warp][lane];
      sum = lanes_sum<kWarp>(sum);
      if (lane < p_.layout.owning_blocks)
        head.sums_arrived.store_async(sum, head.quadratics + block_, lane);
    }
    // The last rows have the most terms.
#pragma unroll 1
    for (int first = p_.layout.padded() - 4 * (threads - threadIdx.x); first >= 0;
         first -= 4 * threads) {
      const int owner = small_quotient(first, slice);
      float* const target = exchange_.sums() + (block_ - owner) * slice + first;
      head.sums_arrived.store_async(triangle_.product(first),
                                    reinterpret_cast<Pack<float>*>(target), owner);
    }
  }

  const HalfPanel& p_;
  const HalfExchange exchange_;
  const int block_;
  HalfTriangle triangle_;
};

__global__ void __launch_bounds__(HalfReducer::kThreads, 1) reduce_half_panel(HalfPanel p) {
  HalfReducer::run(p);
}

}  // namespace jaxlinalg::cuda::eigh
