// Cholesky of a matrix that stays in one block's shared memory: left-looking, by panels.
//
// With `upper`, the transpose is factored. It is the conjugate of A, so its factor is U^T.
#pragma once

#include "cuda/cholesky/pivot.cuh"
#include "cuda/common/team.cuh"
#include "cuda/routes.h"

namespace jaxlinalg::cuda {

constexpr int kPanel = 16;

// A lower triangle whose rows end with their diagonal block. One more pack in each row makes eight
// adjacent rows fall on distinct banks.
template <class T>
struct Staircase {
  T* data;
  int n;

  __host__ __device__ static constexpr int offset(int row) {
    const int step = static_cast<unsigned>(row) / kPanel;
    return kPanel * (step + 1) * (row - kPanel / 2 * step) + Pack<T>::kSize * row;
  }

  // Rows from n on stand for the last one, so that reading needs no guard.
  JAXLINALG_INLINE T* row(int index) const { return data + offset(smaller(index, n - 1)); }
};

template <class T>
struct alignas(16) PanelState {
  Real<T> inverse_diagonal[kPanel];
  int info;
};

// Subtracts the columns before `panel` from 32 rows of it. Each lane has a 4 x 4 tile.
template <class T>
JAXLINALG_INLINE void update_rows(const Staircase<T>& l, int panel, int top) {
  const int lane = threadIdx.x % kWarp, first_row = top + lane % 8, first_col = panel + lane / 8;
  T *left[4], sums[4][4] = {};
  const T* right[4];
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    left[i] = l.row(first_row + 8 * i);
    right[i] = l.row(first_col + 4 * i);
  }
#pragma unroll 4
  for (int k = 0; k < panel; k += Pack<T>::kSize) {
    Pack<T> x[4], y[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      x[i] = load_pack(left[i] + k);
      y[i] = load_pack(right[i] + k);
    }
#pragma unroll
    for (int e = 0; e < Pack<T>::kSize; ++e) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
#pragma unroll
        for (int j = 0; j < 4; ++j) sums[i][j] = fma(x[i].at[e], conj(y[j].at[e]), sums[i][j]);
      }
    }
  }
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    if (first_row + 8 * i >= l.n) break;
#pragma unroll
    for (int j = 0; j < 4; ++j)
      left[i][first_col + 4 * j] = left[i][first_col + 4 * j] - sums[i][j];
  }
}

// One row of a panel, in the registers of one lane.
template <class T>
struct PanelRow {
  static constexpr int kPacks = kPanel / Pack<T>::kSize;
  T at[kPanel];

  JAXLINALG_INLINE void load(const T* source, int count = kPanel) {
#pragma unroll
    for (int p = 0; p < kPacks; ++p) {
      if (p * Pack<T>::kSize >= count) break;
      const Pack<T> pack = load_pack(source + p * Pack<T>::kSize);
#pragma unroll
      for (int e = 0; e < Pack<T>::kSize; ++e) at[p * Pack<T>::kSize + e] = pack.at[e];
    }
  }

  JAXLINALG_INLINE void store(T* target) const {
#pragma unroll
    for (int p = 0; p < kPacks; ++p) {
      Pack<T> pack;
#pragma unroll
      for (int e = 0; e < Pack<T>::kSize; ++e) pack.at[e] = at[p * Pack<T>::kSize + e];
      store_pack(target + p * Pack<T>::kSize, pack);
    }
  }
};

// Factors the panel's first 32 rows, the diagonal block among them, with a row in each lane.
template <class T>
JAXLINALG_INLINE void factor_top_rows(const Staircase<T>& l, int panel, PanelState<T>& state) {
  const int lane = threadIdx.x % kWarp;
  T* const address = l.row(panel + lane) + panel;
  PanelRow<T> x;
  x.load(address);
  int info = panel == 0 ? 0 : state.info;
  Real<T> own_inverse = 0;
#pragma unroll
  for (int k = 0; k < kPanel; ++k) {
    if (panel + k >= l.n) break;
    const Real<T> inverse = invert_pivot(shuffle(real(x.at[k]), k, kWarp), panel + k + 1, info);
    if (lane == k) own_inverse = inverse;
    x.at[k] = select(lane == k, from_real<T>(real(x.at[k])), x.at[k]) * inverse;
#pragma unroll
    for (int j = 0; j < kPanel; ++j) {
      if (j > k) x.at[j] = fma(-x.at[k], conj(shuffle(x.at[k], j, kWarp)), x.at[j]);
    }
  }
  sync_warp();
  if (panel + lane < l.n) x.store(address);
  if (lane < kPanel) state.inverse_diagonal[lane] = own_inverse;
  if (lane == 0) state.info = info;
}

// Solves for one row of the panel by substitution with its diagonal block.
template <class T>
JAXLINALG_INLINE void solve_row(const Staircase<T>& l, int panel, const PanelState<T>& state,
                                int row) {
  const T* const block = l.row(panel) + panel;
  const int stride = panel + kPanel + Pack<T>::kSize;
  PanelRow<T> x, coefficients;
  x.load(l.row(row) + panel);
#pragma unroll
  for (int j = 0; j < kPanel; ++j) {
    coefficients.load(block + j * stride, j);
#pragma unroll
    for (int k = 0; k < kPanel; ++k) {
      if (k < j) x.at[j] = fma(-x.at[k], conj(coefficients.at[k]), x.at[j]);
    }
    x.at[j] = x.at[j] * state.inverse_diagonal[j];
  }
  x.store(l.row(row) + panel);
}

// Factors `l` in place with all warps of the block. Ends with a barrier.
template <class T, int kWarps>
JAXLINALG_INLINE void factor_staircase(const Staircase<T>& l, PanelState<T>& state) {
  using Team = cuda::Team<kWarps * kWarp>;
  const int lane = threadIdx.x % kWarp;
  for (int panel = 0; panel < l.n; panel += kPanel) {
    // The top rows take longest. Passing them round loads the four schedulers evenly.
    const int turn = (threadIdx.x / kWarp + panel / kPanel) % kWarps;
    for (int top = panel + turn * kWarp; top < l.n; top += Team::kThreads) {
      if (panel > 0) update_rows(l, panel, top);
    }
    if (turn == 0) {
      sync_warp();
      factor_top_rows(l, panel, state);
    }
    Team::sync();
    if (panel + kWarp >= l.n) continue;
    const int later_turn = (turn + kWarps - 1) % kWarps + 1;
    for (int row = panel + later_turn * kWarp + lane; row < l.n; row += Team::kThreads) {
      solve_row(l, panel, state, row);
    }
    Team::sync();
  }
}

template <class T, int kWarps>
__global__ void __launch_bounds__(kWarps* kWarp) cholesky_resident(Task<Cholesky> task) {
  using State = PanelState<T>;
  const Chunk<Team<kWarps * kWarp>, State> chunk(task.batch);
  State& state = chunk.slot();
  const int n = static_cast<int>(task.n);
  const Staircase<T> l{reinterpret_cast<T*>(&state + 1), n};
  const auto* const a = static_cast<const T*>(task.buffers.a);
  auto* const factor = static_cast<T*>(task.buffers.factor);

  if (task.upper) {
    chunk.for_each(a, n, n, [&](State&, int row, int col, const T& element) {
      if (row <= col) copy_async(l.data + l.offset(col) + row, &element);
    });
  } else {
    chunk.for_each(a, n, n, [&](State&, int row, int col, const T& element) {
      if (col <= row) copy_async(l.data + l.offset(row) + col, &element);
    });
  }
  wait_for_copies();
  sync_block();

  factor_staircase<T, kWarps>(l, state);

  chunk.report(task.buffers.info, state.info);
  if (state.info != 0) {
    chunk.for_each(factor, n, n, [](State&, int, int, T& element) { element = not_a_number<T>(); });
  } else if (task.upper) {
    chunk.for_each(factor, n, n, [&](State&, int row, int col, T& element) {
      element = row <= col ? l.data[l.offset(col) + row] : T{};
    });
  } else {
    chunk.for_each(factor, n, n, [&](State&, int row, int col, T& element) {
      element = col <= row ? l.data[l.offset(row) + col] : T{};
    });
  }
}

template <class T, int kSize, int kWarps>
constexpr Route<Cholesky> resident_route() {
  return {"resident", kSize, kSize, [](const Task<Cholesky>& task, Stream stream) {
            const std::size_t elements = Staircase<T>::offset(static_cast<int>(task.n));
            const Grid grid{task.batch, kWarps * kWarp,
                            sizeof(PanelState<T>) + elements * sizeof(T)};
            launch<cholesky_resident<T, kWarps>>(grid, stream, task);
          }};
}

}  // namespace jaxlinalg::cuda
