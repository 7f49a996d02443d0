// Hopper's float32 Cholesky of matrices that take many blocks: left-looking by tiles of 128, in one
// persistent kernel, with a tile for each job.
//
// One thread copies the finished steps left of the tile as they appear, and two warpgroups (the
// multipliers) sum their products. These then finish the tile slab by slab, in turns with a third
// (the solvers). Another thread announces each step, so the tiles below the diagonal are solved,
// and the next diagonal tile is updated, while this one is still being factored.
#pragma once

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
      crew.emptied[threadIdx.x].reset(Crew::kMultipliers / kWarp);
      if (threadIdx.x == 0) crew.tile_fetched.reset(Crew::kSolvers);
    }
    const int first = warp_index() * kWarp - Crew::kSolvers;
    if (first < 0) {
      shrink_registers<104>();
      solve(task);
    } else if (first < Crew::kMultipliers) {
      grow_registers<176>();
      for_each_job(task, [&](const TileJob& job, int count, unsigned turn) {
        Multiplier<kParts>(job, first / 2, count, turn).run();
      });
    } else {
      shrink_registers<56>();
      if (first == Crew::kMultipliers) supply(task);
      if (first == Crew::kMultipliers + kWarp) announce(task);
    }
  }

 private:
  // Calls work(job, jobs before it, stages before it), each time after a barrier for all roles.
  template <class Work>
  JAXLINALG_INLINE static void for_each_job(const TiledTask& task, Work work) {
    unsigned turn = 0;
#pragma unroll 1
    for (int count = 0;; ++count) {
      sync_at(Crew::kJobTaken, Crew::kSolvers + Crew::kMultipliers + 2 * kWarp);
      const TileJob job(task, Crew::shared().jobs[count % 2]);
      if (job.matrix < 0) return;
      work(job, count, turn);
      turn += job.stages();
    }
  }

  // A tile is stored while the next one's update begins.
  JAXLINALG_INLINE static void solve(const TiledTask& task) {
    Job finished{-1};
    const auto store = [&] {
      if (finished.matrix >= 0) Solver(task, TileJob(task, finished)).store();
    };
    for_each_job(task, [&](const TileJob& job, int, unsigned turn) {
      store();
      const Solver solver(task, job);
      solver.fetch();
      job.on_diagonal() ? solver.finish_slabs<true>(turn) : solver.finish_slabs<false>(turn);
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
#pragma unroll 1
    for (int step = 0; step < job.stages(); ++step, ++turn) {
      // Of the diagonal tile come both parts, from the diagonal down.
      const bool earlier = step < job.earlier_steps(), both = earlier && !job.on_diagonal();
      const int top = earlier ? 0 : (step - job.earlier_steps()) * kHalfStep,
                parts = earlier ? kParts : 2;
      const int right_bytes = StepPart::bytes(right.rows - top),
                left_bytes = both ? StepPart::bytes(left.rows) : 0;
      crew.emptied[turn % Crew::kStages].wait(turn / Crew::kStages - 1);
      Crew::Stage& stage = crew.stages[turn % Crew::kStages];
      StageBarrier& filled = crew.filled[turn % Crew::kStages];
      filled.arrive_expecting(parts * (left_bytes + right_bytes));
      if (both) {
        await(job.band, step, left_ready);
        for (int low = 0; low < kParts; ++low)
          filled.copy(&stage.left.parts[low], left.part(step, low), left_bytes);
      }
      await(job.column, step, right_ready);
      for (int low = 0; low < parts; ++low) {
        filled.copy(stage.right.parts[low].blocks[top / 8],
                    right.part(step, low) + StepPart::place(top, 0), right_bytes);
      }
    }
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
  if constexpr (kHasWarpgroups) WarpgroupCholesky<kParts>::run(task);
}

constexpr std::size_t kCrewBytes = sizeof(Crew) + kPanelAlignment;

template <int kParts>
void launch_warpgroup_cholesky(const Task<Cholesky>& task, Stream stream, int group, int cohort) {
  const int n = static_cast<int>(task.n), tiles = ceil_div(n, kHalfTile);
  const std::int64_t jobs = task.batch * tiles * (tiles + 1) / 2;
  const Grid grid{smaller<std::int64_t>(jobs, current_device().multiprocessors), Crew::kThreads,
                  kCrewBytes};
  launch_with_ledgers<float, cholesky_by_warpgroups<kParts>>(
      grid, stream, OrderedTask{{task, HalfBand::workspace_bytes(n)}, group, cohort});
}

template <int kParts>
constexpr Route<Cholesky> warpgroup_route(const char* name) {
  return {name,
          kAnySize,
          kAnySize,
          [](const Task<Cholesky>& task, Stream stream) {
            launch_warpgroup_cholesky<kParts>(task, stream, task.n > 20000 ? 2 : 1,
                                              static_cast<int>(task.batch));
          },
          [](const Cholesky&) { return kCrewBytes; },
          [](const Cholesky& problem) {
            return HalfBand::workspace_bytes(static_cast<int>(problem.n));
          }};
}

}  // namespace jaxlinalg::cuda
