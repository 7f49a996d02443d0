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

// Subtracts from 32 rows of a panel what the columns before it contribute.
template <class T, class L>
JAXLINALG_INLINE void update_rows(const L& l, int panel, int top) {
  using Arithmetic = gemm::FullArithmetic<T>;
  T* left[4];
  const T* right[2];
#pragma unroll
  for (int i = 0; i < 4; ++i) left[i] = l.row(top + 8 * i + gemm::Fragment::row());
#pragma unroll
  for (int i = 0; i < 2; ++i) right[i] = l.row(panel + 8 * i + gemm::Fragment::row());
  const int quarter = gemm::Fragment::quarter() * Pack<T>::kSize;

  gemm::Accumulator<Arithmetic, kWarp, kPanel> product;
#pragma unroll 1
  for (int k = 0; k < panel; k += Arithmetic::kDepth) {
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

// Factors the panel's first 32 rows, the diagonal block among them, with a row in each lane. Each
// lane keeps its own pivot up to date, so a column waits for one shuffle and not for two.
template <class T, class L>
JAXLINALG_INLINE void factor_top_rows(const L& l, int panel, Real<T>* inverses, int& info) {
  const int lane = threadIdx.x % kWarp, width = smaller(l.rows - panel, kPanel);
  T* const address = l.row(panel + lane) + panel;
  T x[kPanel];
  load_packs(x, address);
  Real<T> pivot = real(address[lane % kPanel]);
#pragma unroll
  for (int k = 0; k < kPanel; ++k) {
    if (k % 4 == 0 && k >= width) break;
    x[k] = select(lane > k, x[k] * shuffle(invert_pivot(pivot), k, kWarp), T{});
    pivot = -add_square(-pivot, x[k]);
#pragma unroll
    for (int j = 0; j < kPanel; ++j) {
      if (j > k) x[j] = fma(-x[k], conj(shuffle(x[k], j, kWarp)), x[j]);
    }
  }
  const unsigned failures = warp_ballot(lane < width && pivot_fails(pivot));
  sync_warp();
  if (panel + lane < l.rows) store_packs(address, x);
  if (lane < width) {
    const Real<T> inverse = invert_pivot(pivot);
    address[lane] = from_real<T>(pivot * inverse);
    inverses[panel + lane] = inverse;
  }
  if (failures != 0 && lane == 0 && info == 0) info = panel + lowest_set_bit(failures) + 1;
}

// Solves for one row of a full panel, by substitution: an inverse would cost accuracy.
template <class T, class L>
JAXLINALG_INLINE void solve_row(T* row, const L& l, int panel, const Real<T>* inverses) {
  const T* const block = l.row(panel) + panel;
  const int stride = static_cast<int>(l.row(panel + 1) - l.row(panel));
  T x[kPanel], coefficients[kPanel];
  Real<T> scales[kPanel];
  load_packs(x, row + panel);
  load_packs(scales, inverses + panel);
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

// Factors `l` in place. `inverses` gets those of the diagonal. `info`, shared and zero, gets the
// order of the first minor to fail. Ends with a barrier.
template <class T, int kWarps, class L>
JAXLINALG_INLINE void factor_panels(const L& l, Real<T>* inverses, int& info) {
  using Team = cuda::Team<kWarps * kWarp>;
  const int lane = threadIdx.x % kWarp, warp = kWarps == 1 ? 0 : warp_index();
#pragma unroll 1
  for (int panel = 0; panel < l.rows; panel += kPanel) {
    // The top rows take longest. Passing them round loads the four schedulers evenly.
    const int turn = static_cast<unsigned>(warp + panel / kPanel) % kWarps;
#pragma unroll 1
    for (int top = panel + turn * kWarp; panel > 0 && top < l.rows; top += Team::kThreads) {
      update_rows<T>(l, panel, top);
    }
    if (turn == 0) {
      sync_warp();
      factor_top_rows<T>(l, panel, inverses, info);
    }
    Team::sync();
    if (panel + kWarp >= l.rows) continue;
#pragma unroll 1
    for (int top = panel + (turn == 0 ? kWarps : turn) * kWarp; top < l.rows;
         top += Team::kThreads) {
      if (top + lane < l.rows) solve_row(l.row(top + lane), l, panel, inverses);
    }
    Team::sync();
  }
}

}  // namespace jaxlinalg::cuda::cholesky
