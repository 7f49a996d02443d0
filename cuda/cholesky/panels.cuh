// Left-looking Cholesky in shared memory, by panels of 16 columns.
//
// A layout has `rows`, and `row(i)`: the address of a row that reaches to the end of its diagonal
// block. Rows are an odd number of packs apart, evenly within each block of 16. An index past the
// end stands for the last row, so that reading needs no guard; `valid_row(i)` is the same for
// i < rows. Entries right of the diagonal may hold anything, and become zero within the diagonal
// blocks.
#pragma once

#include "cuda/cholesky/pivot.cuh"
#include "cuda/common/lanes.cuh"
#include "cuda/common/scaling.cuh"
#include "cuda/common/team.cuh"
#include "cuda/gemm/accumulator.cuh"

namespace jaxlinalg::cuda::cholesky {

constexpr int kPanel = 16;

// What the panels keep in shared memory beside the matrix.
template <class T>
struct alignas(16) PanelState {
  Real<T> inverses[kPanel];  // of the panel's diagonal
  int info;                  // the order of the first minor to fail, or 0
};

// Subtracts from kRows rows of a panel what the columns from `begin` to before `end` contribute.
template <class T, int kRows, class L>
JAXLINALG_INLINE void update_rows(const L& l, int panel, int top, int begin, int end) {
  using Arithmetic = gemm::FullArithmetic<T>;
  T* left[kRows / 8];
  const T* right[2];
#pragma unroll
  for (int i = 0; i < kRows / 8; ++i) left[i] = l.row(top + 8 * i + gemm::Fragment::row());
#pragma unroll
  for (int i = 0; i < 2; ++i) right[i] = l.row(panel + 8 * i + gemm::Fragment::row());
  const int quarter = gemm::Fragment::quarter() * Pack<T>::kSize;

  gemm::Accumulator<Arithmetic, kRows, kPanel> product;
#pragma unroll 1
  for (int k = begin; k < end; k += Arithmetic::kDepth) {
    product.add_product([&](int i) { return load_pack(left[i] + k + quarter); },
                        [&](int i) { return load_pack(right[i] + k + quarter); });
  }
  // All loads come first, since for all the compiler knows the rows overlap.
  product.for_each([&](T& sum, int i, int col) {
    if (top + 8 * i + gemm::Fragment::row() < l.rows) sum = left[i][panel + col] - sum;
  });
  product.for_each([&](T& sum, int i, int col) {
    if (top + 8 * i + gemm::Fragment::row() < l.rows) left[i][panel + col] = sum;
  });
}

// The panel's first 32 rows, the diagonal block among them, with a row in each lane.
template <class T>
class TopRows {
  using R = Real<T>;

 public:
  template <class L>
  JAXLINALG_INLINE TopRows(const L& l, int panel)
      : panel_(panel),
        rows_(l.rows - panel),
        own_(l.row(panel + lane()) + panel),
        block_(l.valid_row(panel) + panel),
        stride_(static_cast<int>(l.valid_row(panel + 1) - l.valid_row(panel))) {}

  JAXLINALG_INLINE void factor(PanelState<T>& state) {
    const auto plainly = [](R pivot) { return inverse_root(pivot); };
    constexpr int kNarrow = 4;
    rows_ <= kNarrow ? eliminate<kNarrow>(plainly) : eliminate<kPanel>(plainly);
    // A pivot that is not positive and finite leaves NaN. At first a subnormal one fails too.
    if (failures() != 0) {
      eliminate<kPanel>([](R pivot) { return invert_pivot(pivot); });
      if (const unsigned failed = failures(); failed != 0 && lane() == 0 && state.info == 0)
        state.info = panel_ + lowest_set_bit(failed) + 1;
    }
#pragma unroll
    for (int k = 0; k < kPanel; ++k)
      x_[k] = select(lane() > k, x_[k], from_real<T>(lane() == k ? real(x_[k]) : 0));
    sync_warp();
    if (lane() < rows_) store_packs(own_, x_);
    if (lane() < kPanel) state.inverses[lane()] = inverse_;
  }

 private:
  JAXLINALG_INLINE static int lane() { return threadIdx.x % kWarp; }
  JAXLINALG_INLINE int width() const { return smaller(rows_, kPanel); }

  JAXLINALG_INLINE unsigned failures() const {
    return warp_ballot(lane() < width() && !is_finite(inverse_));
  }

  // As in the update of the entry itself, to the bit.
  JAXLINALG_INLINE static R less_square(R sum, T l) {
    return real(fma(-l, conj(l), from_real<T>(sum)));
  }

  // Every lane works out the next pivot, from entries that are shuffled while the root is taken. So
  // no exchange lies on the chain. A column of wider numbers would take too many shuffles, and
  // passes through its mirror image's place, right of the diagonal.
  template <int kWidth, class Invert>
  JAXLINALG_INLINE void eliminate(Invert invert) {
    constexpr bool kShuffles = sizeof(T) == 4 || kWidth < kPanel;
    load_packs(x_, own_);
    R diagonal = real(own_[lane() % kPanel]), pivot = shuffle(diagonal, 0, kWarp);
    if (!kShuffles) sync_warp();
#pragma unroll
    for (int k = 0; k < kWidth; ++k) {
      const T unscaled = shuffle(x_[k], k + 1, kWarp);
      const R next = shuffle(diagonal, k + 1, kWarp), inverse = invert(pivot);
      const T below = unscaled * inverse;
      pivot = less_square(next, below);
      x_[k] = x_[k] * inverse;
      diagonal = less_square(diagonal, x_[k]);
      inverse_ = lane() == k ? inverse : inverse_;

      T column[kPanel];
      if (!kShuffles && k + 2 < kWidth) {
        T* const mirror = block_ + smaller(k, rows_ - 1) * stride_;
        if (lane() > k && lane() < width()) mirror[lane()] = x_[k];
        sync_warp();
        load_packs(column, mirror);
      }
#pragma unroll
      for (int j = 1; j < kWidth; ++j) {
        if (j <= k) continue;
        const T entry = j == k + 1 ? below : kShuffles ? shuffle(x_[k], j, kWarp) : column[j];
        x_[j] = fma(-x_[k], conj(entry), x_[j]);
      }
    }
  }

  const int panel_, rows_;  // The second counts from the panel's first.
  T *const own_, *const block_;
  const int stride_;
  T x_[kPanel];
  R inverse_ = 1;  // of the lane's diagonal entry
};

// Solves for one row of a full panel, by substitution: an inverse would cost accuracy.
template <class T, class L>
JAXLINALG_INLINE void solve_row(T* row, const L& l, int panel, const Real<T>* inverses) {
  const T* const block = l.row(panel) + panel;
  const int stride = static_cast<int>(l.row(panel + 1) - l.row(panel));
  T x[kPanel], coefficients[kPanel];
  Real<T> scales[kPanel];
  load_packs(x, row + panel);
  load_packs(scales, inverses);
#pragma unroll
  for (int j = 0; j < kPanel; ++j) {
    load_packs(coefficients, block + j * stride, j);
#pragma unroll
    for (int k = 0; k < kPanel; ++k) {
      if (k < j) x[j] = fma(-x[k], conj(coefficients[k]), x[j]);
    }
    x[j] = x[j] * scales[j];
  }
  store_packs(row + panel, x);
}

// Factors `l` in place. A warp calls finished(top, part, parts) to take its part of the 16 rows
// from `top`, while another works on the next diagonal block. `state.info` must be zero. All
// threads then see the results.
template <class T, int kWarps, class L, class Finished>
JAXLINALG_INLINE void factor_panels(const L& l, PanelState<T>& state, Finished finished) {
  using Team = cuda::Team<kWarps * kWarp>;
  const int lane = threadIdx.x % kWarp, warp = kWarps == 1 ? 0 : warp_index();
#pragma unroll 1
  for (int panel = 0;; panel += kPanel) {
    // The top rows take longest. Passing them round loads the four schedulers evenly.
    const int turn = static_cast<unsigned>(warp + panel / kPanel) % kWarps;
    // The last warp looks ahead: it gives the next top rows all but this panel's update.
    const bool looks_ahead = kWarps > 1 && turn == kWarps - 1 && panel + kPanel < l.rows;
    int top = panel + turn * kWarp, target = panel,
        begin = kWarps > 1 && turn == 0 ? panel - kPanel : 0;
    const int step = kWarps == 1 ? kWarp : turn == 0 ? l.rows : (kWarps - 1) * kWarp;
#pragma unroll 1
    for (; panel > 0 && target == panel; top += step) {
      if (top >= l.rows && !looks_ahead) break;
      if (top >= l.rows) top = target = panel + kPanel;
      if (kWarps <= 2 && top + kPanel >= l.rows) {
        update_rows<T, kPanel>(l, target, top, begin, panel);
      } else {
        update_rows<T, kWarp>(l, target, top, begin, panel);
      }
    }
    const bool last = panel >= l.rows;
    if (panel > 0 && (turn > 0 || kWarps == 1 || last))
      finished(panel - kPanel, last ? turn : larger(turn - 1, 0),
               last ? kWarps : larger(kWarps - 1, 1));
    if (last) return;
    if (turn == 0) {
      sync_warp();
      TopRows<T>(l, panel).factor(state);
    }
    Team::sync();
    if (panel + kWarp >= l.rows) continue;
#pragma unroll 1
    for (int top = panel + (turn == 0 ? kWarps : turn) * kWarp; top < l.rows;
         top += Team::kThreads) {
      if (top + lane < l.rows) solve_row(l.row(top + lane), l, panel, state.inverses);
    }
    Team::sync();
  }
}

}  // namespace jaxlinalg::cuda::cholesky
