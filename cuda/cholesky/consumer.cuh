// The consumer warps of Hopper's tiled Cholesky, which sum a tile's update with wgmma, 16 rows
// each, in the scaled matrix.
#pragma once

#include "cuda/cholesky/epilogue.cuh"
#include "cuda/cholesky/hand_over.cuh"

namespace jaxlinalg::cuda::cholesky {

// kParts is 2 for float32 accuracy. With 1, the columns left of the tile give only high halves.
template <int kParts>
class Consumer {
 public:
  JAXLINALG_INLINE Consumer(const TiledTask& task, const TileJob& job, int warp, JobCount count,
                            StepRing& ring)
      : storage_(SharedStorage::get()),
        header_(task.header(job.matrix)),
        job_(job),
        count_(count),
        polls_(task.hands_over && job.on_diagonal()),
        ring_(ring),
        rows_(warp),
        outbox_(header_, job, count, rows_) {}

  JAXLINALG_INLINE void run() {
    // Some may still be at an earlier diagonal tile, whose barriers and slabs are the same.
    if (job_.on_diagonal()) sync_consumers();
    // One long sum would lose small terms behind a large one, so it is subtracted in pieces.
    constexpr int kStagesPerPiece = 16;
    const int stages = job_.earlier_steps() * kParts / 2;
#pragma unroll 1
    for (int left = stages - 1; left >= 0; --left) {
      SharedStorage::Stage& stage = storage_.stages[ring_.acquire()];
      if (polls_ && left < kPolledSteps * kParts / 2) receive(stage.right, stages - 1 - left);
      // The upper rows of a diagonal tile end at its middle.
      job_.on_diagonal() && rows_.warp < 4 ? add<kGroups / 2>(stage) : add<kGroups>(stage);
      if ((stages - left) % kStagesPerPiece == 0 && left > 2) subtract_piece();
    }
    outbox_.await(0);
    rows_.read_scales();
    Epilogue(header_, job_, count_, rows_, outbox_).run(ring_);
  }

 private:
  static constexpr int kGroups = kHalfTile / kSlab;
  using Pair = Vector<float, 2>;

  JAXLINALG_INLINE static void sync_consumers() {
    named_barrier_sync(SharedStorage::kConsumersSync, SharedStorage::kConsumerThreads);
  }

  JAXLINALG_INLINE void receive(Step& target, int stage) const {
    const HalfBand band(header_, job_.band);
    receive_step<SharedStorage::kConsumerThreads>(target, band.stage_part<kParts>(stage, 0),
                                                  band.stage_part<kParts>(stage, 1), band.rows);
    fence_proxy_async_shared();
    sync_consumers();
  }

  template <int kWanted>
  JAXLINALG_INLINE void add(const SharedStorage::Stage& stage) {
    const int top = rows_.warp / 4 * 64;
    if (top >= job_.part.rows) return ring_.release();
    const UnswizzledDescriptor<32> left(
        (job_.on_diagonal() ? stage.right : stage.left).parts[0].blocks[top / 8]);
    const UnswizzledDescriptor<32> right(&stage.right);
    const auto start = [&](float (&c)[kWanted][4], int left_part, int right_part, bool accumulate) {
#pragma unroll
      for (int slab = 0; slab < kSlabsPerStep; slab += 2) {
        const int offset = StepPart::place(0, slab) * sizeof(SlabRow);
        wgmma_f16(c, left + (left_part * sizeof(StepPart) + offset),
                  right + (right_part * sizeof(StepPart) + offset), accumulate || slab > 0);
      }
    };
    const auto finish = [&](float (&c)[kWanted][4]) {
      wgmma_commit();
      wgmma_wait<0>();
      fence_operand(c);
      ring_.release();
    };
    if constexpr (kParts == 1) {
      auto& sums = reinterpret_cast<float (&)[kWanted][4]>(rows_.sums);
      fence_operand(sums);
      wgmma_fence();
      start(sums, 0, 0, true);
      start(sums, 1, 1, true);
      finish(sums);
    } else {
      // The tensor cores truncate, so they sum one step from zero, with the small products first.
      float part[kWanted][4];
      wgmma_fence();
      start(part, 1, 0, false);
      start(part, 0, 1, true);
      start(part, 0, 0, true);
      finish(part);
#pragma unroll
      for (int i = 0; i < 4 * kWanted; ++i) rows_.sums[i / 4][i % 4] += part[i / 4][i % 4];
    }
  }

  JAXLINALG_INLINE void subtract_piece() {
#pragma unroll 1
    for (Mbarrier& step : storage_.fetched) step.wait(count_.all);
    rows_.read_scales();
#pragma unroll
    for (int first = 0; first < kGroups; first += 4) {
      Pair values[4][2];
#pragma unroll
      for (int i = 0; i < 16; ++i) {
        const int slab = first + i / 4, half = i / 2 % 2;
        if (i % 2 == 0) values[i / 4][half] = rows_.entries(slab, half);
        float& value = values[i / 4][half].at[i % 2];
        value =
            fma(-rows_.sums[slab][i % 4] * rows_.scale(half).inverse(),
                storage_.col_scales[slab * kSlab + rows_.lane % 4 * 2 + i % 2].inverse(), value);
        rows_.sums[slab][i % 4] = 0;
      }
#pragma unroll
      for (int i = 0; i < 8; ++i) rows_.entries(first + i / 2, i % 2) = values[i / 2][i % 2];
    }
  }

  SharedStorage& storage_;
  const WorkspaceHeader header_;
  const TileJob job_;
  const JobCount count_;
  const bool polls_;
  StepRing& ring_;
  WarpRows rows_;
  const Outbox outbox_;
};

}  // namespace jaxlinalg::cuda::cholesky
