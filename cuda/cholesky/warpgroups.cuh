// Hopper's float32 Cholesky of matrices that take many blocks: left-looking by tiles of 128, in one
// persistent kernel, with a tile for each job.
//
// The warps are specialized. A producer thread copies the finished steps left of the tile by TMA as
// they appear, and two consumer warpgroups sum their products with wgmma. These then finish the
// tile slab by slab, in turns with the epilogue's warpgroup. Another thread signals each step, so
// the tiles below the diagonal are solved, and the next diagonal tile is updated, while this one is
// still being factored.
#pragma once

#include "cuda/cholesky/consumer.cuh"
#include "cuda/cholesky/epilogue.cuh"
#include "cuda/cholesky/tile_copy.cuh"

namespace jaxlinalg::cuda::cholesky {

template <int kParts>
class WarpgroupCholesky {
 public:
  JAXLINALG_INLINE static void run(const TiledTask& task) {
    SharedStorage& storage = SharedStorage::get();
    if (threadIdx.x < SharedStorage::kStages) {
      storage.full[threadIdx.x].init(1);
      storage.empty[threadIdx.x].init(SharedStorage::kConsumerThreads);
    }
    if (threadIdx.x == 0) {
      storage.tile_fetched.init(SharedStorage::kEpilogueThreads);
      storage.slab_updated.init(SharedStorage::kConsumerThreads);
      storage.slab_solved.init(SharedStorage::kEpilogueThreads);
    }
    const int first = warp_index() * kWarp - SharedStorage::kEpilogueThreads;
    if (first < 0) {
      setmaxnreg_inc<136>();
      run_epilogue(task);
    } else if (first < SharedStorage::kConsumerThreads) {
      setmaxnreg_inc<160>();
      for_each_job(task, [&](const TileJob& job, int count, unsigned turn) {
        Consumer<kParts>(job, first / 2, count, turn).run();
      });
    } else {
      setmaxnreg_dec<56>();
      if (first == SharedStorage::kConsumerThreads) produce(task);
      if (first == SharedStorage::kConsumerThreads + kWarp) signal_progress(task);
      if (first >= SharedStorage::kConsumerThreads + 2 * kWarp) zero_mirror(task);
    }
  }

 private:
  // Calls work(job, jobs before it, stages before it), each time after a barrier for all roles.
  template <class Work>
  JAXLINALG_INLINE static void for_each_job(const TiledTask& task, Work work) {
    unsigned turn = 0;
#pragma unroll 1
    for (int count = 0;; ++count) {
      named_barrier_sync(SharedStorage::kJobTaken, SharedStorage::kThreads);
      const TileJob job(task, SharedStorage::get().jobs[count % 2]);
      if (job.matrix < 0) return;
      work(job, count, turn);
      turn += job.earlier_stages<kParts>() + job.diagonal_stages();
    }
  }

  // A tile is stored while the next one's update begins.
  JAXLINALG_INLINE static void run_epilogue(const TiledTask& task) {
    Job finished{-1};
    const auto store = [&] {
      if (finished.matrix >= 0) TileCopy(task, TileJob(task, finished)).store();
    };
    for_each_job(task, [&](const TileJob& job, int, unsigned turn) {
      store();
      TileCopy(task, job).fetch();
      turn += job.earlier_stages<kParts>();
      job.on_diagonal() ? Epilogue(task, job).factor() : Epilogue(task, job).solve(turn);
      finished = job;
    });
    store();
  }

  JAXLINALG_INLINE static void produce(const TiledTask& task) {
    TileScheduler<1> order(task, ceil_div(static_cast<int>(task.n), kHalfTile));
    order.take(SharedStorage::get().jobs[0]);
    for_each_job(task, [&](const TileJob& job, int count, unsigned turn) {
      if (threadIdx.x % kWarp == 0) copy_steps(task.header(job.matrix), job, turn);
      order.take(SharedStorage::get().jobs[(count + 1) % 2]);
    });
  }

  JAXLINALG_INLINE static void copy_steps(const WorkspaceHeader& header, const TileJob& job,
                                          unsigned turn) {
    SharedStorage& storage = SharedStorage::get();
    const HalfBand left(header, job.band), right(header, job.column);
    int left_ready = 0, right_ready = 0;
    const auto await = [&](int band, int step, int& ready) {
      if (step < ready) return;
      while ((ready = load_acquire(header.progress() + band)) <= step) spin_pause();
      fence_proxy_async_global();
    };
    const auto open = [&](int bytes) -> Mbarrier& {
      storage.empty[turn % SharedStorage::kStages].wait(turn / SharedStorage::kStages - 1);
      storage.full[turn % SharedStorage::kStages].arrive_expect_tx(2 * bytes);
      return storage.full[turn % SharedStorage::kStages];
    };
    constexpr int kSteps = 2 / kParts;
#pragma unroll 1
    for (int step = 0; step < job.earlier_steps(); step += kSteps, ++turn) {
      const int right_bytes = StepPart::bytes(right.rows),
                left_bytes = job.on_diagonal() ? 0 : StepPart::bytes(left.rows);
      Mbarrier& full = open(left_bytes + right_bytes);
      const auto copy = [&](Step& target, const HalfBand& band, int bytes) {
        full.tma_load(&target.parts[0], band.part(step, 0), bytes);
        full.tma_load(&target.parts[1], band.part(step + kSteps - 1, kParts - 1), bytes);
      };
      if (!job.on_diagonal()) {
        await(job.band, step + kSteps - 1, left_ready);
        copy(storage.stages[turn % SharedStorage::kStages].left, left, left_bytes);
      }
      await(job.column, step + kSteps - 1, right_ready);
      copy(storage.stages[turn % SharedStorage::kStages].right, right, right_bytes);
    }
    const SlabRow* diagonal = right.part(job.earlier_steps(), 0);
#pragma unroll 1
    for (int i = 0; i < job.diagonal_stages(); ++i, ++turn) {
      const int step = job.earlier_steps() + i, top = i * kHalfStep,
                bytes = StepPart::bytes(kHalfTile - top);
      Mbarrier& full = open(bytes);
      await(job.column, step, right_ready);
      for (int low = 0; low < 2; ++low, diagonal += bytes / sizeof(SlabRow)) {
        full.tma_load(
            storage.stages[turn % SharedStorage::kStages].right.parts[low].blocks[top / 8],
            diagonal, bytes);
      }
    }
  }

  // Not before the tile is fetched, since its mirror image may be part of the input.
  JAXLINALG_INLINE static void zero_mirror(const TiledTask& task) {
    for_each_job(task, [&](const TileJob& job, int count, unsigned) {
      if (job.on_diagonal()) return;
      SharedStorage::get().tile_fetched.wait(count);
      job.part.clear_mirror<2 * kWarp>(task.output<float>(job.matrix), 0);
    });
  }

  // A release waits for the stores to arrive, which would hold up the epilogue.
  JAXLINALG_INLINE static void signal_progress(const TiledTask& task) {
    for_each_job(task, [&](const TileJob& job, int, unsigned) {
      if (job.is_last()) return;
#pragma unroll 1
      for (int step = 0; step < kStepsPerTile; ++step) {
        named_barrier_sync(SharedStorage::kStepStored + step,
                           SharedStorage::kEpilogueThreads + kWarp);
        if (threadIdx.x % kWarp == 0)
          store_release(task.header(job.matrix).progress() + job.band,
                        job.earlier_steps() + step + 1);
        sync_warp();
      }
    });
  }
};

template <int kParts>
__global__ void __launch_bounds__(SharedStorage::kThreads, 1)
    cholesky_by_warpgroups(TiledTask task) {
  await_earlier_kernels();
  if constexpr (kHasWgmma) WarpgroupCholesky<kParts>::run(task);
}

constexpr std::size_t kStorageBytes = sizeof(SharedStorage) + kSwizzleAlignment;

template <int kParts>
void launch_warpgroup_cholesky(const Task<Cholesky>& task, Stream stream) {
  const int n = static_cast<int>(task.n), tiles = ceil_div(n, kHalfTile);
  const int multiprocessors = current_device().multiprocessors;
  // Two columns together halve the traffic of long sums, which pays for their waits for each other.
  const int group = tiles >= current_device().tuning->cholesky.paired_tiles ? 2 : 1;
  const TiledTask ordered{task, HalfBand::workspace_bytes(n), group,
                          sub_batch_size(task.batch, tiles, multiprocessors)};
  const std::int64_t jobs = task.batch * tiles * (tiles + 1) / 2;
  const Grid grid{smaller<std::int64_t>(jobs, multiprocessors), SharedStorage::kThreads,
                  kStorageBytes};
  launch_with_headers<float, cholesky_by_warpgroups<kParts>>(grid, stream, ordered);
}

template <int kParts>
constexpr Route<Cholesky> warpgroup_route(const char* name, int size = kAnySize) {
  return {name,
          size,
          size,
          launch_warpgroup_cholesky<kParts>,
          [](const Cholesky&) { return kStorageBytes; },
          [](const Cholesky& problem) {
            return HalfBand::workspace_bytes(static_cast<int>(problem.n));
          }};
}

}  // namespace jaxlinalg::cuda::cholesky
