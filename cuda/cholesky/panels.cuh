// Left-looking Cholesky in shared memory, by panels of 16 columns.
//
// A layout has `rows`, and `row(i)`: the address of a row that reaches to the end of its diagonal
// block. Rows are an odd number of packs apart, evenly within each block of 16. An index past the
// end stands for the last row, so that reading needs no guard; `valid_row(i)` is the same for
// i < rows. Entries right of the diagonal may hold anything, and become zero within the diagonal
// blocks.
#pragma once

#include "cuda/cholesky/pivot.cuh"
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

// Factors the panel's first 32 rows, the diagonal block among them, with a row in each lane. It
// goes by four columns, whose own square every lane factors for itself: no column waits for an
// exchange.
template <class T, class L>
JAXLINALG_INLINE void factor_top_rows(const L& l, int panel, PanelState<T>& state) {
  using R = Real<T>;
  constexpr int kFour = 4;
  const int lane = threadIdx.x % kWarp, width = smaller(l.rows - panel, kPanel);
  const bool present = panel + lane < l.rows;
  T* const address = l.row(panel + lane) + panel;
  const T* const block = l.valid_row(panel) + panel;
  const int stride = static_cast<int>(l.valid_row(panel + 1) - l.valid_row(panel));
  T x[kPanel / kFour][kFour];
  R own_inverse = 1;
#pragma unroll
  for (int b = 0; b < kPanel / kFour; ++b) load_packs(x[b], address + b * kFour);
#pragma unroll
  for (int b = 0; b < kPanel / kFour; ++b) {
    const int left = b * kFour;
    if (left >= width) break;
    const auto row = [&](int j) { return block + smaller(left + j, width - 1) * stride; };
#pragma unroll
    for (int j = 0; j < kFour; ++j) {
      T coefficients[kPanel];
      load_packs(coefficients, row(j), left);
#pragma unroll
      for (int k = 0; k < kPanel; ++k) {
        if (k < left) x[b][j] = fma(-x[k / kFour][k % kFour], conj(coefficients[k]), x[b][j]);
      }
    }
    if (b > 0) {
      if (present) store_packs(address + left, x[b]);
      sync_warp();
    }
    T square[kFour][kFour];
#pragma unroll
    for (int j = 0; j < kFour; ++j) load_packs(square[j], row(j) + left, j + 1);
    sync_warp();
#pragma unroll
    for (int k = 0; k < kFour; ++k) {
      const R inverse = invert_pivot(real(square[k][k]));
      const T entry = x[b][k] * inverse;
#pragma unroll
      for (int i = k + 1; i < kFour; ++i) {
        square[i][k] = square[i][k] * inverse;
        x[b][i] = fma(-entry, conj(square[i][k]), x[b][i]);
#pragma unroll
        for (int j = k + 1; j <= i; ++j)
          square[i][j] = fma(-square[i][k], conj(square[j][k]), square[i][j]);
      }
      own_inverse = lane == left + k ? inverse : own_inverse;
      x[b][k] = select(lane > left + k, entry, from_real<T>(lane == left + k ? real(entry) : 0));
    }
    if (present) store_packs(address + left, x[b]);
    sync_warp();
  }
  if (lane < kPanel) state.inverses[lane] = own_inverse;
  // A pivot that is not positive and finite leaves NaN.
  const unsigned failures = warp_ballot(lane < width && own_inverse != own_inverse);
  if (failures != 0 && lane == 0 && state.info == 0)
    state.info = panel + lowest_set_bit(failures) + 1;
}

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
      factor_top_rows<T>(l, panel, state);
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
