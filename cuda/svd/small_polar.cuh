// Both products of a small polar decomposition in one launch: a thread for 4 x 4 entries of each.
#pragma once

#include "cuda/common/team.cuh"
#include "cuda/svd/views.cuh"

namespace jaxlinalg::cuda::svd {

// D is the identity, but for a last entry of -1 where a proper rotation needs it.
template <class T>
struct Orientation {
  View<T> of_u, of_vh;  // their determinants; null unless proper
  std::int64_t last;

  JAXLINALG_INLINE Real<T> d(std::int64_t matrix, std::int64_t k) const {
    return of_u.data && k == last && real(of_u(matrix, 0, 0) * of_vh(matrix, 0, 0)) < 0 ? -1 : 1;
  }
};

// Entry (i, j) of a Hermitian matrix, from the one of the pair that is in the lower triangle.
template <class T, class Index>
JAXLINALG_INLINE T hermitian_entry(T lower, Index i, Index j) {
  return select(i == j, from_real<T>(real(lower)), select(i > j, lower, conj(lower)));
}

template <class T>
struct SmallPolar {
  static constexpr int kLongestSide = 32;
  std::int64_t batch;
  View<const T> u, vh;
  View<const Real<T>> values;
  Orientation<T> orientation;
  T *unitary, *hermitian;
};

template <class T, int kSize>
struct SmallPolarShape {
  static constexpr int kShare = 4, kAcross = kSize / kShare;
  using Team = cuda::Team<kAcross * kAcross, 2 * kWarp>;
  // The factors, of which U is transposed, and then the results.
  struct alignas(16) Slot {
    T left[kSize][kSize + (kSize > 8 ? Pack<T>::kSize : 0)], right[kSize][kSize];
    Real<T> values[kSize];
  };
  using Chunk = cuda::Chunk<Team, Slot>;
};

template <class T, int kSize>
__global__ void __launch_bounds__(2 * kWarp) multiply_polar_factors(SmallPolar<T> p) {
  using Shape = SmallPolarShape<T, kSize>;
  using Team = typename Shape::Team;
  constexpr int kShare = Shape::kShare;
  await_earlier_kernels();
  const typename Shape::Chunk chunk(p.batch);
  const int rows = p.u.rows, depth = p.u.cols, cols = p.vh.cols;
  chunk.for_each(p.u.data, rows, depth, [](auto& slot, int i, int k, const T& entry) {
    copy_async(&slot.left[k][i], &entry);
  });
  chunk.for_each(p.vh.data, depth, cols, [](auto& slot, int k, int j, const T& entry) {
    copy_async(&slot.right[k][j], &entry);
  });
  chunk.for_each(p.values.data, 1, depth, [](auto& slot, int, int k, const Real<T>& value) {
    copy_async(&slot.values[k], &value);
  });
  const Real<T> last_d =
      p.orientation.d(chunk.first + smaller(Team::index(), chunk.count - 1), depth - 1);
  wait_for_copies();
  sync_block();

  auto& own = chunk.slot();
  const int top = Team::member() / Shape::kAcross * kShare;
  const int left = Team::member() % Shape::kAcross * kShare;
  T unitary[kShare][kShare] = {}, hermitian[kShare][kShare] = {};
#pragma unroll 2
  for (int k = 0; k < depth; ++k) {
    T u[kShare], v[kShare], vh[kShare];
    load_packs(u, own.left[k] + top);
    load_packs(v, own.right[k] + top);
    load_packs(vh, own.right[k] + left);
#pragma unroll
    for (int i = 0; i < kShare; ++i) {
      v[i] = conj(v[i]) * own.values[k];
      vh[i] = vh[i] * (k == depth - 1 ? last_d : 1);
    }
#pragma unroll
    for (int i = 0; i < kShare * kShare; ++i) {
      const int row = i / kShare, col = i % kShare;
      unitary[row][col] = fma(u[row], vh[col], unitary[row][col]);
      hermitian[row][col] = fma(v[row], vh[col], hermitian[row][col]);
    }
  }
  Team::sync();
#pragma unroll
  for (int i = 0; i < kShare; ++i) {
    store_packs(own.right[top + i] + left, unitary[i]);
    store_packs(own.left[top + i] + left, hermitian[i]);
  }
  sync_block();
  chunk.store(p.unitary, rows, cols, false,
              [](auto& slot, int i, int j) { return slot.right[i][j]; });
  chunk.store(p.hermitian, cols, cols, false, [](auto& slot, int i, int j) {
    return hermitian_entry(slot.left[larger(i, j)][smaller(i, j)], i, j);
  });
}

template <class T, int kSize = 4>
void launch_small_polar(const SmallPolar<T>& p, Stream stream) {
  if constexpr (kSize < SmallPolar<T>::kLongestSide) {
    if (larger(p.u.rows, p.vh.cols) > kSize) return launch_small_polar<T, 2 * kSize>(p, stream);
  }
  const Grid grid = SmallPolarShape<T, kSize>::Chunk::grid(p.batch, Start::kEarly);
  launch<multiply_polar_factors<T, kSize>>(grid, stream, p);
}

}  // namespace jaxlinalg::cuda::svd
