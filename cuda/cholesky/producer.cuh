// The producer warp of Hopper's tiled Cholesky, which brings a job's steps as they appear: those
// left of the tile, and below the diagonal then those of the diagonal tile.
#pragma once

#include "cuda/cholesky/hand_over.cuh"
#include "cuda/cholesky/shared_storage.cuh"

namespace jaxlinalg::cuda::cholesky {

template <int kParts>
class Producer {
 public:
  JAXLINALG_INLINE Producer(const TiledTask& task, const TileJob& job, StepRing& ring)
      : storage_(SharedStorage::get()),
        header_(task.header(job.matrix)),
        job_(job),
        left_(header_, job.band),
        right_(header_, job.column),
        on_chain_(task.hands_over && job.band <= job.column + 1),
        ring_(ring) {}

  JAXLINALG_INLINE void run() {
#pragma unroll 1
    for (int step = 0; step < job_.earlier_steps(); step += kSteps)
      ring_.produce(
          [&](int stage, Mbarrier& full) { bring_earlier(storage_.stages[stage], full, step); });
    if (job_.on_diagonal()) return;
    const SlabRow* source = right_.part(job_.earlier_steps(), 0);
#pragma unroll 1
    for (int step = 0; step < kStepsPerTile; ++step) {
      ring_.produce([&](int stage, Mbarrier& full) {
        bring_diagonal(storage_.stages[stage].right, full, step, source);
      });
      source += 2 * StepPart::place(kHalfTile - step * kHalfStep, 0);
    }
  }

 private:
  static constexpr int kSteps = 2 / kParts;  // in a stage

  JAXLINALG_INLINE static bool leads() { return threadIdx.x % kWarp == 0; }

  JAXLINALG_INLINE void await(int band, int step, int& ready) const {
    if (step < ready) return;
    while ((ready = load_acquire(header_.progress(band))) <= step) spin_pause();
    fence_proxy_async_global();
  }

  JAXLINALG_INLINE void bring_earlier(SharedStorage::Stage& stage, Mbarrier& full, int step) {
    const int last = step + kSteps - 1;
    // The consumers poll for the last steps, and fill their stages themselves.
    if (on_chain_ && job_.on_diagonal() && step + kPolledSteps >= job_.earlier_steps())
      return full.arrive();
    if (leads()) {
      const int right_bytes = StepPart::bytes(right_.rows),
                left_bytes = job_.on_diagonal() ? 0 : StepPart::bytes(left_.rows);
      full.arrive_expect_tx(2 * (left_bytes + right_bytes));
      const auto copy = [&](Step& target, const HalfBand& band, int bytes) {
        full.tma_load(&target.parts[0], band.stage_part<kParts>(step / kSteps, 0), bytes);
        full.tma_load(&target.parts[1], band.stage_part<kParts>(step / kSteps, 1), bytes);
      };
      if (!job_.on_diagonal()) {
        await(job_.band, last, left_ready_);
        copy(stage.left, left_, left_bytes);
      }
      await(job_.column, last, right_ready_);
      copy(stage.right, right_, right_bytes);
    } else {
      full.arrive();
    }
    sync_warp();
  }

  JAXLINALG_INLINE void bring_diagonal(Step& target, Mbarrier& full, int step,
                                       const SlabRow* high) {
    const int top = step * kHalfStep, bytes = StepPart::bytes(kHalfTile - top);
    const SlabRow* const low = high + bytes / sizeof(SlabRow);
    if (on_chain_) {
#pragma unroll 1
      for (int pair = 0; pair < 2; ++pair) {
        receive_pair(target, high, low, step, pair);
        (pair == 0 ? full : storage_.second_pair[step]).arrive();
      }
      return fence_proxy_async_shared();  // A TMA copy may follow.
    }
    storage_.second_pair[step].arrive();
    if (leads()) {
      full.arrive_expect_tx(2 * bytes);
      await(job_.column, job_.earlier_steps() + step, right_ready_);
      full.tma_load(target.parts[0].blocks[top / 8], high, bytes);
      full.tma_load(target.parts[1].blocks[top / 8], low, bytes);
    } else {
      full.arrive();
    }
    sync_warp();
  }

  SharedStorage& storage_;
  const WorkspaceHeader header_;
  const TileJob job_;
  const HalfBand left_, right_;
  const bool on_chain_;
  StepRing& ring_;
  int left_ready_ = 0, right_ready_ = 0;  // steps
};

}  // namespace jaxlinalg::cuda::cholesky
