// Hopper's float32 Cholesky of matrices that take many blocks: left-looking by tiles of 128, in one
// persistent kernel, with a tile for each job.
//
// One thread copies the finished steps left of the tile as they appear, and two warpgroups (the
// multipliers) sum their products. These then finish the tile slab by slab, in turns with a third
// (the solvers). Another thread announces each step, so the tiles below the diagonal are solved,
// and the next diagonal tile is updated, while this one is still being factored.
#pragma once

#include "cuda/cholesky/mover.cuh"
#include "cuda/cholesky/multiplier.cuh"
#include "cuda/cholesky/solver.cuh"

namespace jaxlinalg::cuda {

struct OrderedTask : TiledTask {
  int group, cohort;  // see JobOrder
};

template <int kParts>
class WarpgroupCholesky {
 public:
  JAXLINALG_INLINE static void run(const OrderedTask& task) {
    Crew& crew = Crew::shared();
    if (threadIdx.x < Crew::kStages) {
      crew.filled[threadIdx.x].reset(1);
      crew.emptied[threadIdx.x].reset(Crew::kMultipliers);
    }
    if (threadIdx.x == 0) {
      crew.tile_fetched.reset(Crew::kSolvers);
      crew.slab_updated.reset(Crew::kMultipliers);
      crew.slab_solved.reset(Crew::kSolvers);
    }
    const int first = warp_index() * kWarp - Crew::kSolvers;
    if (first < 0) {
      grow_registers<136>();
      solve(task);
    } else if (first < Crew::kMultipliers) {
      grow_registers<160>();
      for_each_job(task, [&](const TileJob& job, int count, unsigned turn) {
        Multiplier<kParts>(job, first / 2, count, turn).run();
      });
    } else {
      shrink_registers<56>();
      if (first == Crew::kMultipliers) supply(task);
      if (first == Crew::kMultipliers + kWarp) announce(task);
      if (first >= Crew::kMultipliers + 2 * kWarp) clear(task);
    }
  }

 private:
  // Calls work(job, jobs before it, stages before it), each time after a barrier for all roles.
  template <class Work>
  JAXLINALG_INLINE static void for_each_job(const TiledTask& task, Work work) {
    unsigned turn = 0;
#pragma unroll 1
    for (int count = 0;; ++count) {
      sync_at(Crew::kJobTaken, Crew::kThreads);
      const TileJob job(task, Crew::shared().jobs[count % 2]);
      if (job.matrix < 0) return;
      work(job, count, turn);
      turn += job.earlier_stages<kParts>() + job.diagonal_stages();
    }
  }

  // A tile is stored while the next one's update begins.
  JAXLINALG_INLINE static void solve(const TiledTask& task) {
    Job finished{-1};
    const auto store = [&] {
      if (finished.matrix >= 0) Mover(task, TileJob(task, finished)).store();
    };
    for_each_job(task, [&](const TileJob& job, int, unsigned turn) {
      store();
      Mover(task, job).fetch();
      turn += job.earlier_stages<kParts>();
      job.on_diagonal() ? Solver(task, job).factor() : Solver(task, job).solve(turn);
      finished = job;
    });
    store();
  }

  JAXLINALG_INLINE static void supply(const OrderedTask& task) {
    JobOrder<1> order(static_cast<int>(task.batch), ceil_div(static_cast<int>(task.n), kHalfTile),
                      task.group, task.cohort);
    const auto take = [&](Job& slot) {
      Job job;
      do {
        if (!order.find(fetch_increment(task.ledger(0).next_job()), job)) job = {-1};
      } while (job.band < job.column);
      slot = job;
    };
    const bool leads = threadIdx.x % kWarp == 0;
    if (leads) take(Crew::shared().jobs[0]);
    sync_warp();
    for_each_job(task, [&](const TileJob& job, int count, unsigned turn) {
      if (leads) {
        copy_steps(task.ledger(job.matrix), job, turn);
        take(Crew::shared().jobs[(count + 1) % 2]);
      }
      sync_warp();
    });
  }

  JAXLINALG_INLINE static void copy_steps(const Ledger& ledger, const TileJob& job, unsigned turn) {
    Crew& crew = Crew::shared();
    const HalfBand left(ledger, job.band), right(ledger, job.column);
    int left_ready = 0, right_ready = 0;
    const auto await = [&](int band, int step, int& ready) {
      if (step < ready) return;
      while ((ready = observe(ledger.progress() + band)) <= step) let_others_run();
      show_to_copies();
    };
    const auto open = [&](int bytes) -> StageBarrier& {
      crew.emptied[turn % Crew::kStages].wait(turn / Crew::kStages - 1);
      crew.filled[turn % Crew::kStages].arrive_expecting(2 * bytes);
      return crew.filled[turn % Crew::kStages];
    };
    constexpr int kSteps = 2 / kParts;
#pragma unroll 1
    for (int step = 0; step < job.earlier_steps(); step += kSteps, ++turn) {
      const int right_bytes = StepPart::bytes(right.rows),
                left_bytes = job.on_diagonal() ? 0 : StepPart::bytes(left.rows);
      StageBarrier& filled = open(left_bytes + right_bytes);
      const auto copy = [&](Step& target, const HalfBand& band, int bytes) {
        filled.copy(&target.parts[0], band.part(step, 0), bytes);
        filled.copy(&target.parts[1], band.part(step + kSteps - 1, kParts - 1), bytes);
      };
      if (!job.on_diagonal()) {
        await(job.band, step + kSteps - 1, left_ready);
        copy(crew.stages[turn % Crew::kStages].left, left, left_bytes);
      }
      await(job.column, step + kSteps - 1, right_ready);
      copy(crew.stages[turn % Crew::kStages].right, right, right_bytes);
    }
    const SlabRow* diagonal = right.part(job.earlier_steps(), 0);
#pragma unroll 1
    for (int i = 0; i < job.diagonal_stages(); ++i, ++turn) {
      const int step = job.earlier_steps() + i, top = i * kHalfStep,
                bytes = StepPart::bytes(kHalfTile - top);
      StageBarrier& filled = open(bytes);
      await(job.column, step, right_ready);
      for (int low = 0; low < 2; ++low, diagonal += bytes / sizeof(SlabRow)) {
        filled.copy(crew.stages[turn % Crew::kStages].right.parts[low].blocks[top / 8], diagonal,
                    bytes);
      }
    }
  }

  // Not before the tile is fetched, since its mirror image may be part of the input.
  JAXLINALG_INLINE static void clear(const TiledTask& task) {
    for_each_job(task, [&](const TileJob& job, int count, unsigned) {
      if (job.on_diagonal()) return;
      Crew::shared().tile_fetched.wait(count);
      job.part.clear_mirror<2 * kWarp>(task.output<float>(job.matrix), 0);
    });
  }

  // A release waits for the stores to arrive, which would hold up the solvers.
  JAXLINALG_INLINE static void announce(const TiledTask& task) {
    for_each_job(task, [&](const TileJob& job, int, unsigned) {
      if (job.is_last()) return;
#pragma unroll 1
      for (int step = 0; step < kStepsPerTile; ++step) {
        sync_at(Crew::kStepStored + step, Crew::kSolvers + kWarp);
        if (threadIdx.x % kWarp == 0)
          publish(task.ledger(job.matrix).progress() + job.band, job.earlier_steps() + step + 1);
        sync_warp();
      }
    });
  }
};

template <int kParts>
__global__ void __launch_bounds__(Crew::kThreads, 1) cholesky_by_warpgroups(OrderedTask task) {
  await_earlier_kernels();
  if constexpr (kHasWarpgroups) WarpgroupCholesky<kParts>::run(task);
}

constexpr std::size_t kCrewBytes = sizeof(Crew) + kPanelAlignment;

template <int kParts>
void launch_warpgroup_cholesky(const Task<Cholesky>& task, Stream stream) {
  const int n = static_cast<int>(task.n), tiles = ceil_div(n, kHalfTile);
  const int multiprocessors = current_device().multiprocessors;
  // Two columns together halve the traffic of long sums, which pays for their waits for each other.
  // A cohort's first column is two jobs for each multiprocessor: fewer would leave gaps.
  const int group = tiles >= 48 ? 2 : 1;
  const std::int64_t cohorts = ceil_div(task.batch, ceil_div(2 * multiprocessors, tiles));
  const OrderedTask ordered{
      {task, HalfBand::workspace_bytes(n)}, group, static_cast<int>(ceil_div(task.batch, cohorts))};
  const std::int64_t jobs = task.batch * tiles * (tiles + 1) / 2;
  const Grid grid{smaller<std::int64_t>(jobs, multiprocessors), Crew::kThreads, kCrewBytes};
  launch_with_ledgers<float, cholesky_by_warpgroups<kParts>>(grid, stream, ordered);
}

template <int kParts>
constexpr Route<Cholesky> warpgroup_route(const char* name, int size = kAnySize) {
  return {name,
          size,
          size,
          launch_warpgroup_cholesky<kParts>,
          [](const Cholesky&) { return kCrewBytes; },
          [](const Cholesky& problem) {
            return HalfBand::workspace_bytes(static_cast<int>(problem.n));
          }};
}

}  // namespace jaxlinalg::cuda
