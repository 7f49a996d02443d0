// Hopper's float32 Cholesky of matrices that take many blocks: left-looking by tiles of 128, in one
// persistent kernel, with a tile for each job.
//
// The warps are specialized. A producer copies the finished steps left of the tile by TMA as they
// appear. Two consumer warpgroups sum their products with wgmma, and then finish the tile. Another
// warp signals each step, so the tiles below the diagonal are solved, and the next diagonal tile is
// updated, while this one is still being factored. Two copiers meanwhile store the tile and fetch
// the next.
#pragma once

#include "cuda/cholesky/consumer.cuh"
#include "cuda/cholesky/producer.cuh"
#include "cuda/cholesky/tile_copy.cuh"

namespace jaxlinalg::cuda::cholesky {

template <int kParts>
class WarpgroupCholesky {
 public:
  JAXLINALG_INLINE static void run(const TiledTask& task) {
    constexpr int kCopiers = SharedStorage::kCopyThreads,
                  kConsumers = SharedStorage::kConsumerThreads;
    SharedStorage& storage = SharedStorage::get();
    storage.stage_barriers.init(kWarp, kConsumers);
    storage.job_barriers.init(kWarp, kConsumers + kCopiers + kWarp);
    if (threadIdx.x == kWarp) {
#pragma unroll
      for (int step = 0; step < kStepsPerTile; ++step) {
        storage.fetched[step].init(kCopiers);
        storage.finished[step].init(kConsumers);
        storage.signalled[step].init(1);
        storage.second_pair[step].init(kWarp);
      }
    }
    sync_block();
    await_earlier_kernels();
    const int warp = warp_index();
    if (const int consumer = warp - kWarpgroup / kWarp; consumer >= 0) {
      StepRing ring(storage.stage_barriers);
      for_each_job(task, [&](const TileJob& job, JobCount count) {
        Consumer<kParts>(task, job, consumer, count, ring).run();
      });
    } else if (warp < kCopiers / kWarp) {
      copy_tiles(task, warp);
    } else {
      warp == kCopiers / kWarp ? signal_progress(task) : produce(task);
    }
  }

 private:
  JAXLINALG_INLINE static Job next_job(JobRing& jobs) {
    const Job job = SharedStorage::get().jobs[jobs.acquire()];
    jobs.release();
    return job;
  }

  // Calls work(job, jobs before it).
  template <class Work>
  JAXLINALG_INLINE static void for_each_job(const TiledTask& task, Work work) {
    JobRing jobs(SharedStorage::get().job_barriers);
#pragma unroll 1
    for (JobCount count;; ++count.all) {
      const TileJob job(task, next_job(jobs));
      if (job.matrix < 0) return;
      work(job, count);
      count.below_diagonal += !job.on_diagonal();
    }
  }

  // The next tile takes the place of each step that has been stored.
  JAXLINALG_INLINE static void copy_tiles(const TiledTask& task, int warp) {
    SharedStorage& storage = SharedStorage::get();
    JobRing jobs(storage.job_barriers);
    TileCopy next{};
    bool has_next = true;
#pragma unroll 1
    for (int count = -1; has_next; ++count) {
      const TileCopy last = next;
#pragma unroll 1
      for (int step = 0; step < kStepsPerTile; ++step) {
        if (count >= 0) {
          storage.signalled[step].wait(count);
          last.store(step);
        }
        if (step == 0) {
          const Job job = next_job(jobs);
          has_next = job.matrix >= 0;
          if (has_next) next = {task, job, warp};
        }
        if (has_next) next.fetch(step);
      }
      if (has_next) next.clear_mirror();
    }
  }

  JAXLINALG_INLINE static void produce(const TiledTask& task) {
    SharedStorage& storage = SharedStorage::get();
    TileScheduler<1> order(task, ceil_div(static_cast<int>(task.n), kHalfTile));
    JobRing jobs(storage.job_barriers);
    StepRing ring(storage.stage_barriers);
#pragma unroll 1
    for (Job job;;) {
      jobs.produce([&](int slot, Mbarrier& full) {
        order.take(storage.jobs[slot]);
        job = storage.jobs[slot];
        full.arrive();
      });
      if (job.matrix < 0) return;
      Producer<kParts>(task, TileJob(task, job), ring).run();
    }
  }

  // A release waits for the stores to arrive, which would hold up the consumers. The copiers'
  // stores would hold up the release. A job that polls may overtake the signals of the one before.
  JAXLINALG_INLINE static void signal_progress(const TiledTask& task) {
    SharedStorage& storage = SharedStorage::get();
    for_each_job(task, [&](const TileJob& job, JobCount count) {
      int* const progress = task.header(job.matrix).progress(job.band);
#pragma unroll 1
      for (int step = 0; step < kStepsPerTile; ++step) {
        storage.finished[step].wait(count.all);
        if (threadIdx.x % kWarp == 0) {
          if (!job.is_last()) raise_release(progress, job.earlier_steps() + step + 1);
          storage.signalled[step].arrive();
        }
        sync_warp();
      }
    });
  }
};

template <int kParts>
__global__ void __launch_bounds__(SharedStorage::kThreads, 1)
    cholesky_by_warpgroups(TiledTask task) {
  if constexpr (kHasWgmma) WarpgroupCholesky<kParts>::run(task);
}

template <int kParts>
void launch_warpgroup_cholesky(const Task<Cholesky>& task, Stream stream) {
  const int n = static_cast<int>(task.n), tiles = ceil_div(n, kHalfTile);
  const int multiprocessors = current_device().multiprocessors;
  // Two columns together halve the traffic of long sums, which pays for their waits for each other.
  const int group = tiles >= current_device().tuning->cholesky.paired_tiles ? 2 : 1;
  // Fewer jobs in a first column would leave gaps, and more would overflow the L2 cache.
  const int sub_batch =
      sub_batch_size(task.batch, tiles, larger(16 * multiprocessors / tiles, multiprocessors));
  // With more matrices, other jobs fill the waits.
  const bool hands_over = task.batch * tiles <= multiprocessors;
  const TiledTask ordered{task, HalfBand::workspace_bytes(n), group, sub_batch, hands_over};
  const std::int64_t jobs = task.batch * tiles * (tiles + 1) / 2;
  const Grid grid{smaller<std::int64_t>(jobs, multiprocessors), SharedStorage::kThreads,
                  sizeof(SharedStorage)};
  launch_with_headers<float, init_for_hand_over<float>, cholesky_by_warpgroups<kParts>>(
      grid, stream, ordered, hands_over ? task.batch * tiles * kBlankersEach : 0);
}

template <int kParts>
constexpr Route<Cholesky> warpgroup_route(const char* name, int size = kAnySize) {
  return {name,
          size,
          size,
          launch_warpgroup_cholesky<kParts>,
          [](const Cholesky&) { return sizeof(SharedStorage); },
          [](const Cholesky& problem) {
            return HalfBand::workspace_bytes(static_cast<int>(problem.n));
          }};
}

}  // namespace jaxlinalg::cuda::cholesky
