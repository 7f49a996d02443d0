// The portable Cholesky of matrices that take many blocks: left-looking by tiles, in one persistent
// kernel.
//
// The warps are specialized. A producer copies the steps that a job needs as they appear, the
// consumers work on them, and a publisher passes on each step that they finish. So the tiles below
// the diagonal are solved, and the next diagonal tile is updated, while this one is being factored.
#pragma once

#include "cuda/cholesky/band_consumer.cuh"

namespace jaxlinalg::cuda::cholesky {

template <class Arithmetic, class Shape>
class TiledCholesky {
  using Work = BandJob<Arithmetic, Shape>;
  using Store = typename Work::Store;
  using Ring = typename Work::Ring;
  using T = typename Work::T;
  static constexpr int kStep = Work::kStep, kGroupBytes = sizeof(typename Store::Group);

 public:
  JAXLINALG_INLINE static void run(const TiledTask& task) {
    auto& shared = Work::shared();
    shared.ring.init(1, Shape::kConsumers);
    if (threadIdx.x < Work::kStepsPerTile) shared.solved[threadIdx.x].init(Shape::kConsumers);
    Ring ring(shared.ring);
    const int role = warp_index() - Shape::kConsumers / kWarp;
    if (role < 0) {
      for_each_job(task, [&](const Work& job, int) {
        BandConsumer<Arithmetic, Shape>(task, job, ring).run();
      });
    } else if (role == 0) {
      TileScheduler<Shape::kTall> order(task, ceil_div(static_cast<int>(task.n), kTile));
      order.take(shared.jobs[0]);
      for_each_job(task, [&](const Work& job, int count) {
        produce(job, ring);
        order.take(shared.jobs[(count + 1) % 2]);
      });
    } else {
      int published = 0;
      for_each_job(task, [&](const Work& job, int) {
        if (job.is_published()) publish(job, published++);
      });
    }
  }

 private:
  // Calls work(job, jobs before it), each time after a barrier for all roles.
  template <class Each>
  JAXLINALG_INLINE static void for_each_job(const TiledTask& task, Each work) {
#pragma unroll 1
    for (int count = 0;; ++count) {
      named_barrier_sync(2, Shape::kThreads);
      const Job& taken = Work::shared().jobs[count % 2];
      const auto uniform = [](int value) { return shuffle(value, 0, kWarp); };
      const Job job{uniform(taken.matrix), uniform(taken.band), uniform(taken.column)};
      if (job.matrix < 0) return;
      work(Work(task, job), count);
    }
  }

  JAXLINALG_INLINE static void produce(const Work& job, Ring& ring) {
    const Trapezoid& part = job.part;
    const int* const own = job.store.progress(job.band);
    const int* const diagonal = job.store.progress(part.left / Shape::kRows);
    // Two lanes look, each at one counter, so that their trips overlap.
    int ready = 0;
    const auto await = [&](int step, const int* other) {
      while (ready <= step) {
        const int finished = load_acquire(threadIdx.x % 2 == 0 ? diagonal : other);
        ready = smaller(shuffle(finished, 0, kWarp), shuffle(finished, 1, kWarp));
        sync_warp();
        ready > step ? fence_proxy_async_global() : spin_pause();
      }
    };
    const int left_bytes = ceil_div(part.rows, 8) * kGroupBytes;
    const int right_bytes = job.on_diagonal() ? 0 : sizeof(typename Work::Right);
#pragma unroll 1
    for (int step = 0; step < job.earlier_steps(); ++step) {
      await(step, own);
      ring.produce([&](int index, Mbarrier& full) {
        auto& stage = Work::shared().stages[index];
        full.arrive_with({&stage.left, job.store.group(step, part.top), left_bytes},
                         {&stage.right, job.store.group(step, part.left), right_bytes});
      });
    }
#pragma unroll 1
    for (int i = 0; i < (job.on_diagonal() ? 0 : Work::kStepsPerTile); ++i) {
      const int step = job.earlier_steps() + i, skipped = Store::first_group_below(i);
      await(step, diagonal);
      ring.produce([&](int index, Mbarrier& full) {
        auto& stage = Work::shared().stages[index];
        full.arrive_with(
            {&stage.pivots, job.store.pivots(step), sizeof stage.pivots},
            {reinterpret_cast<typename Store::Group*>(&stage.right) + skipped,
             job.store.group(step, part.left + 8 * skipped), right_bytes - skipped * kGroupBytes});
      });
    }
  }

  // A release waits for the stores to arrive, so one serves all the steps that are there by then.
  JAXLINALG_INLINE static void publish(const Work& job, int phase) {
    Mbarrier* const solved = Work::shared().solved;
#pragma unroll 1
    for (int step = 0; step < Work::kStepsPerTile;) {
      solved[step].wait(phase);
      do {
        store_step(job, step++);
      } while (step < Work::kStepsPerTile && !warp_any(!solved[step].has_ended(phase)));
      sync_warp();
      if (threadIdx.x % kWarp == 0)
        store_release(job.store.progress(job.band), job.earlier_steps() + step);
      sync_warp();
    }
  }

  // Rows beyond n hold garbage, which reaches only rows and columns beyond n.
  JAXLINALG_INLINE static void store_step(const Work& job, int step) {
    const int first = job.on_diagonal() ? Store::first_group_below(step) : 0;
    auto* const groups = job.store.group(job.earlier_steps() + step, job.part.top);
#pragma unroll
    for (int start = 0; start < Shape::kRows / 8; start += 8) {
      typename Arithmetic::Stored fragments[8];
#pragma unroll
      for (int i = 0; i < 8; ++i) fragments[i] = Work::encode(start + i, step);
#pragma unroll
      for (int i = start; i < start + 8; ++i) {
        if (i >= first && 8 * i < job.part.rows) groups[i].store(0, fragments[i - start]);
      }
    }
    if (!job.on_diagonal()) return;
    auto& pivots = *job.store.pivots(job.earlier_steps() + step);
#pragma unroll
    for (int start = 0; start < kStep * kStep; start += kWarp) {
      const int i = start + threadIdx.x % kWarp, row = i % kStep, col = i / kStep;
      if (col >= kStep) break;
      pivots.columns[col][row] =
          select(row == col, from_real<T>(Work::shared().inverses[step * kStep + col]),
                 Work::shared().rows.at[step * kStep + row][step * kStep + col]);
    }
  }
};

template <class Arithmetic, class Shape>
__global__ void __launch_bounds__(Shape::kThreads, Shape::kBlocks) cholesky_tiled(TiledTask task) {
  await_earlier_kernels();
  TiledCholesky<Arithmetic, Shape>::run(task);
}

template <class Arithmetic, class Shape>
void launch_tiled_cholesky(const Task<Cholesky>& task, Stream stream) {
  using Work = BandJob<Arithmetic, Shape>;
  const Device& device = current_device();
  const int n = static_cast<int>(task.n), tiles = ceil_div(n, kTile);
  const int bands = ceil_div(tiles, Shape::kTall), room = device.multiprocessors * Shape::kBlocks;
  // Columns together share their long sums' traffic, which pays for their waits for each other.
  const int group = tiles >= 4 * device.tuning->cholesky.paired_tiles ? 4 : 1;
  const Grid grid{smaller<std::int64_t>(task.batch * tiles * bands, room), Shape::kThreads,
                  sizeof(typename Work::Shared)};
  // A first column of under two jobs for each block would leave gaps.
  launch_with_headers<typename Work::T, init_headers<typename Work::T>,
                      cholesky_tiled<Arithmetic, Shape>>(
      grid, stream,
      {task, Work::Store::workspace_bytes(n), group, sub_batch_size(task.batch, bands, 2 * room)});
}

template <class Arithmetic, class Shape>
constexpr Route<Cholesky> tiled_route(const char* name) {
  using Work = BandJob<Arithmetic, Shape>;
  return {name,
          kAnySize,
          kAnySize,
          launch_tiled_cholesky<Arithmetic, Shape>,
          [](const Cholesky&) { return sizeof(typename Work::Shared); },
          [](const Cholesky& problem) {
            return Work::Store::workspace_bytes(static_cast<int>(problem.n));
          }};
}

}  // namespace jaxlinalg::cuda::cholesky
