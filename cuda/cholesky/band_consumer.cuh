// The consumer warps of the portable tiled Cholesky. They sum a job's update in registers, and then
// finish it step by step: a thread solves in each row, and the warps add that step to their sums.
#pragma once

#include "cuda/cholesky/band_job.cuh"

namespace jaxlinalg::cuda::cholesky {

template <class Arithmetic, class Shape>
class BandConsumer {
  using Work = BandJob<Arithmetic, Shape>;
  using T = typename Work::T;
  using Stored = typename Arithmetic::Stored;
  using Sums = gemm::Accumulator<Arithmetic, Shape::kWarpRows, Shape::kWarpCols>;
  static constexpr int kStep = Work::kStep, kPivots = Work::kPivots, kThreads = Shape::kConsumers;
  static constexpr int kDown = Sums::kDown, kAcross = Sums::kAcross;

 public:
  JAXLINALG_INLINE BandConsumer(const TiledTask& task, const Work& job, typename Work::Ring& ring)
      : task_(task), job_(job), part_(job.part), ring_(ring), warp_(warp_index()) {}

  JAXLINALG_INLINE void run() {
    fetch();
    if (!job_.on_diagonal() && part_.rows == Shape::kRows) {
      add_earlier_steps([](int, int) { return true; });
    } else {
      add_earlier_steps([&](int i, int j) { return is_needed(i, j); });
    }
    job_.on_diagonal() ? finish<true>() : finish<false>();
    part_.template store<kThreads>(task_.output<T>(job_.matrix), shared().rows);
    const int own = threadIdx.x;
    if (job_.on_diagonal() && own < part_.cols && pivot_fails(real(shared().rows.at[own][own])))
      job_.store.report_failure(part_.left + own);
  }

 private:
  JAXLINALG_INLINE static auto& shared() { return Work::shared(); }
  JAXLINALG_INLINE static void sync() { named_barrier_sync(1, kThreads); }

  // The warps take rows and columns in turn, so that all have a like share of a triangle. These
  // give the groups of eight that make the warp's sums.
  JAXLINALG_INLINE int row_group(int i) const {
    return (i / 2 * Shape::kWarpsDown + warp_ / Shape::kWarpsAcross) * 2 + i % 2;
  }
  JAXLINALG_INLINE int col_group(int j) const {
    return j * Shape::kWarpsAcross + warp_ % Shape::kWarpsAcross;
  }

  JAXLINALG_INLINE bool is_needed(int i, int j) const {
    const int top = 8 * row_group(2 * i);
    return top < part_.rows && part_.holds(top + 15, 8 * col_group(j));
  }

  JAXLINALG_INLINE void fetch() const {
    const T* const a = task_.input<T>(job_.matrix);
    part_.template fetch<kThreads>(a, shared().rows);
    if constexpr (Arithmetic::kScaled) {
      const int own = threadIdx.x;
      if (own < part_.rows)
        copy_async(shared().row_scales + own, job_.store.scale(part_.top + own));
      if (own < part_.cols)
        copy_async(shared().col_scales + own, job_.store.scale(part_.left + own));
    }
    if (task_.symmetrize) part_.template symmetrize<kThreads>(a, shared().rows, sync);
    wait_for_copies();
    sync();
    part_.template clear_mirror<kThreads>(task_.output<T>(job_.matrix),
                                          job_.on_diagonal() ? kTile : 0);
  }

  // One long sum would lose small terms behind a large one, so it is subtracted in pieces. They
  // grow with the error that n allows, and the last ends with the job's own columns.
  JAXLINALG_INLINE int steps_per_piece() const {
    if (Limits<Real<T>>::kSingle) return 32;
    return (part_.n < 1024 ? 128 : part_.n < 4096 ? 256 : 512) / kStep;
  }

  template <class Wanted>
  JAXLINALG_INLINE void add_earlier_steps(Wanted wanted) {
    const int piece = steps_per_piece();
#pragma unroll 1
    for (int to_come = job_.earlier_steps() + Work::kStepsPerTile; to_come > Work::kStepsPerTile;) {
      const auto& stage = shared().stages[ring_.acquire()];
      const auto& right = job_.on_diagonal()
                              ? reinterpret_cast<const typename Work::Right&>(stage.left)
                              : stage.right;
      Stored left[2 * kDown];
#pragma unroll
      for (int i = 0; i < 2 * kDown; i += 2)
        stage.left.load_two(row_group(i), left[i], left[i + 1]);
      sums_.add_product([&](int i) { return left[i]; },
                        [&](int j) { return right.load(col_group(j)); }, wanted);
      ring_.release_to_tma();
      if ((--to_come & (piece - 1)) == 0) subtract_all();
    }
  }

  template <bool kOnDiagonal>
  JAXLINALG_INLINE void finish() {
#pragma unroll 1
    for (int step = 0; step * kStep < part_.cols; ++step) {
      const int first = step * kStep, own = threadIdx.x;
      subtract_step(first, kOnDiagonal);
      sync();
      const auto& stage = shared().stages[kOnDiagonal ? 0 : ring_.acquire()];
      if (kOnDiagonal) factor_step(first);
      if (!kOnDiagonal && own < part_.rows) stage.pivots.solve(shared().rows.at[own] + first);
      if (job_.is_published()) shared().solved[step].arrive();
      sync();
      sums_.add_product(
          [&](int i) { return Work::encode(row_group(i), step); },
          [&](int j) {
            return kOnDiagonal ? Work::encode(col_group(j), step) : stage.right.load(col_group(j));
          },
          [&](int i, int j) {
            return col_group(j) >= Work::Store::first_group_below(step) && is_needed(i, j);
          });
      if (!kOnDiagonal) ring_.release_to_tma();
    }
  }

  JAXLINALG_INLINE void factor_step(int first) const {
    const int own = threadIdx.x;
#pragma unroll 1
    for (int from = first; from < first + kStep; from += kPivots) {
      const bool works = own >= from && own < part_.rows;
      if (from > first) {
        sync();
        if (works) subtract_last_pivots(from);
        sync();
      }
      if (!works) continue;
      T* const row = shared().rows.at[own] + from;
      shared().unfactored.factor_and_solve(row, own == from ? shared().inverses + from : nullptr);
      if constexpr (!RealScalar<T>) {
        if (own < from + kPivots) row[own - from].im = 0;
      }
    }
  }

  // Within a step: from the thread's kPivots columns at `from`, what those before them contribute.
  JAXLINALG_INLINE static void subtract_last_pivots(int from) {
    const int own = threadIdx.x;
    T solved[kPivots], x[kPivots];
    load_packs(solved, shared().rows.at[own] + from - kPivots);
    load_packs(x, shared().rows.at[own] + from);
#pragma unroll
    for (int col = 0; col < kPivots; ++col) {
      T l[kPivots];
      load_packs(l, shared().rows.at[from + col] + from - kPivots);
#pragma unroll
      for (int k = 0; k < kPivots; ++k) x[col] = fma(-solved[k], conj(l[k]), x[col]);
    }
    store_packs(shared().rows.at[own] + from, x);
#pragma unroll
    for (int col = 0; col < kPivots; ++col) {
      if (own < from + kPivots) shared().unfactored.columns[col][own - from] = x[col];
    }
  }

  // Moves the sums of kQuads times four of the warp's columns, from the quad `from`, into the rows.
  // Calls found(row, col, entry) for each.
  template <int kQuads, class Found>
  JAXLINALG_INLINE void subtract(int from, Found found) {
    const auto for_each = [&](auto visit) {
#pragma unroll
      for (int item = 0; item < 2 * kDown * kQuads; ++item) {
        const int i = item / kQuads, quad = from + item % kQuads;
        visit(sums_.at[i / 2][quad / 2][i % 2 * 2 + quad % 2],
              8 * row_group(i) + gemm::Fragment::row(),
              8 * col_group(quad / 2) + quad % 2 * 4 + gemm::Fragment::quarter());
      }
    };
    // All loads come first, since for all the compiler knows the rows overlap.
    for_each([&](T& sum, int row, int col) {
      if constexpr (Arithmetic::kScaled)
        sum = sum * shared().row_scales[row].inverse() * shared().col_scales[col].inverse();
      sum = shared().rows.at[row][col] - sum;
    });
    for_each([&](T& sum, int row, int col) {
      shared().rows.at[row][col] = sum;
      found(row, col, sum);
      sum = T{};
    });
  }

  JAXLINALG_INLINE void subtract_all() {
    subtract<2 * kAcross>(0, [](int, int, T) {});
  }

  // The pivots get a copy of their own, since their rows are overwritten while others read them.
  JAXLINALG_INLINE void subtract_step(int first, bool with_pivots) {
    constexpr int kQuads = kPivots / 4;
#pragma unroll
    for (int quad = 0; quad < 2 * kAcross; quad += kQuads) {
      if (!within(8 * col_group(quad / 2) + quad % 2 * 4 - first, kStep)) continue;
      subtract<kQuads>(quad, [&](int row, int col, T entry) {
        if (with_pivots && within(row - first, kPivots) && col - first < kPivots)
          shared().unfactored.columns[col - first][row - first] = entry;
      });
    }
  }

  const TiledTask& task_;
  const Work& job_;
  const Trapezoid& part_;
  typename Work::Ring& ring_;
  const int warp_;
  Sums sums_;
};

}  // namespace jaxlinalg::cuda::cholesky
