// R X = C for a small upper triangle of any rank, by part of a warp in shared memory.
//
// If R's inverse shows that its rank is full, substitution solves the system. Otherwise rotations J
// make the rows of B = J R orthogonal (one-sided Jacobi), and X is B^H S^-2 J C.
#pragma once

#include "cuda/common/rotation.cuh"
#include "cuda/common/team.cuh"
#include "cuda/householder/column_scales.cuh"
#include "cuda/solve/wide_range.cuh"
#include "cuda/svd/full_rank.cuh"

namespace jaxlinalg::cuda::svd {

// By how many bits a column of B is brought down, so that its norm, and so Q^H B, is finite.
template <class T>
struct Headroom {
  static constexpr int kBits = 17;  // for 2^31 rows
  householder::ColumnSizes<T> sizes;

  JAXLINALG_INLINE int of(std::int64_t matrix, std::int64_t col) const {
    using E = Exponent<Real<T>>;
    return (sizes.size(matrix, col) >> E::kShift) > 2 * E::kBias - kBits ? kBits : 0;
  }
};

template <class T>
struct SmallTriangles {
  static constexpr int kMostRows = kWarp, kMostVectors = 32;
  std::int64_t batch;
  int n, vectors;
  Cutoff cutoff;
  Matrices<const T> r, c;
  Headroom<T> headroom;
  Matrices<T> x;
  std::int32_t* rank;  // optional
};

// A lane for each row, or for each column.
template <class T, int kSize>
class SmallTriangleSolver {
  using R = Real<T>;
  static constexpr int kMostSweeps = 40;
  // R's largest entry is brought to this power of two, which leaves the most room for squares.
  static constexpr int kTarget = Exponent<R>::kRoomy;

 public:
  using Team = cuda::Team<kSize, 2 * kWarp>;
  struct Slot {
    T r[kSize][kSize + 1], j[kSize][kSize + 1];
  };
  using Chunk = cuda::Chunk<Team, Slot>;

  JAXLINALG_INLINE explicit SmallTriangleSolver(const SmallTriangles<T>& p)
      : p_(p), chunk_(p.batch), matrix_(chunk_.first + smaller(Team::index(), chunk_.count - 1)) {}

  JAXLINALG_INLINE void run() {
    bool failed = !load();
    const bool full = has_full_rank();
    R square = 0;
    bool kept = own() < p_.n;
    if (warp_any(!full)) {
      failed |= !orthogonalize(!full);
#pragma unroll 4
      for (int k = 0; k < p_.n; ++k) square = add_square(square, slot().r[own()][k]);
      const R value = square > floor_ ? std::sqrt(square) : 0;
      const R largest = lanes_max<kSize>(value);
      const R least = -lanes_max<kSize>(kept ? -value : -largest);
      failed |= !full && largest * scale_.inverse() > Limits<R>::kLargest;
      if (!full) kept = value > cutoff()(largest, least);
    }
    const int rank = lanes_sum<kSize>(int{kept});
    chunk_.report(p_.rank, failed ? 0 : rank);

#pragma unroll 1
    for (int vector = 0; vector < p_.vectors; ++vector) {
      T c = own() < p_.n ? p_.c(matrix_, own(), vector) : T{};
      const int size = lanes_max<kSize>(magnitude(c));
      const auto unit = Scale<R>::to(0, size);
      c = c * unit.factor();
      T x = warp_any(full) ? substitute(c) : T{};
      if (warp_any(!full)) x = select(full, x, project(c, kept ? inverse_root(square) : 0));
      if (own() < p_.n && Team::index() < chunk_.count) {
        p_.x(matrix_, own(), vector) = failed || !is_finite_magnitude<R>(size)
                                           ? not_a_number<T>()
                                           : solve::shifted(x, scale_.exponent - unit.exponent +
                                                                   p_.headroom.of(matrix_, vector));
      }
    }
  }

 private:
  JAXLINALG_INLINE static int own() { return Team::member(); }
  JAXLINALG_INLINE static Slot& slot() { return Chunk::slot(); }

  JAXLINALG_INLINE Cutoff cutoff() const { return p_.cutoff.scaled(scale_.factor()); }

  // Returns whether R is finite. If not, it is taken as zero.
  JAXLINALG_INLINE bool load() {
    T column[kSize];
    int size = 0;
#pragma unroll
    for (int i = 0; i < kSize; ++i) {
      column[i] = i <= own() && own() < p_.n ? p_.r(matrix_, i, own()) : T{};
      size = larger(size, magnitude(column[i]));
    }
    size = lanes_max<kSize>(size);
    scale_ = Scale<R>::to(kTarget, size);
    const bool finite = is_finite_magnitude<R>(size);
#pragma unroll
    for (int i = 0; i < kSize; ++i) {
      column[i] = select(finite, column[i] * scale_.factor(), T{});
      slot().r[i][own()] = column[i];
      square_ = add_square(square_, column[i]);
    }
    square_ = lanes_sum<kSize>(square_);
    sync_warp();
    inverse_ = own() < p_.n ? reciprocal(slot().r[own()][own()]) : T{};
    return finite;
  }

  // Each lane finds a column of the inverse. If that overflows, the answer is no.
  JAXLINALG_INLINE bool has_full_rank() const {
    const R norm = std::sqrt(square_);
    T x[kSize];
    R square = 0;
#pragma unroll
    for (int i = kSize - 1; i >= 0; --i) {
      T sum = from_real<T>(i == own() ? norm : 0);
#pragma unroll
      for (int k = kSize - 1; k > i; --k) sum = fma(-slot().r[i][k], x[k], sum);
      x[i] = sum * lanes_broadcast<kSize>(inverse_, i);
      square = add_square(square, x[i]);
    }
    return proves_full_rank(cutoff(), norm, std::sqrt(lanes_sum<kSize>(square)));
  }

  JAXLINALG_INLINE T substitute(T c) const {
    T x{};
#pragma unroll 4
    for (int k = p_.n - 1; k >= 0; --k) {
      const T found = lanes_broadcast<kSize>(c * inverse_, k);
      x = select(own() == k, found, x);
      c = fma(-slot().r[own()][k], found, c);
    }
    return x;
  }

  // `inverse` is that of the lane's singular value, or zero if it does not count.
  JAXLINALG_INLINE T project(T c, R inverse) const {
    T rotated{}, x{};
#pragma unroll 4
    for (int k = 0; k < p_.n; ++k)
      rotated = fma(slot().j[own()][k], lanes_broadcast<kSize>(c, k), rotated);
    rotated = rotated * inverse;
#pragma unroll 4
    for (int i = 0; i < p_.n; ++i) {
      x = fma(conj(slot().r[i][own()]) * lanes_broadcast<kSize>(inverse, i),
              lanes_broadcast<kSize>(rotated, i), x);
    }
    return x;
  }

  // Two lanes take a pair of rows, in the order of a tournament. Returns whether it converged.
  JAXLINALG_INLINE bool orthogonalize(bool active) {
    const R norm = std::sqrt(square_), negligible = Limits<R>::kEpsilon * norm;
    raise_floor(smaller<double>(negligible, cutoff().of_full_rank(norm)));
#pragma unroll 1
    for (int i = 0; i < kSize; ++i) slot().j[i][own()] = from_real<T>(i == own());
    const int rounds = round_up(p_.n, 2) - 1, pair = own() / 2;
    const bool plays = 2 * pair <= rounds;
#pragma unroll 1
    for (int sweep = 0; sweep < kMostSweeps && warp_any(active); ++sweep) {
      if (active && sweep == kMostSweeps / 2) raise_floor(negligible);
      bool unsettled = false;
#pragma unroll 1
      for (int round = 0; round < rounds; ++round) {
        const int up = round + pair, down = round - pair;
        sync_warp();
        unsettled |= rotate(active && plays, up < rounds ? up : up - rounds,
                            pair == 0  ? rounds
                            : down < 0 ? down + rounds
                                       : down);
      }
      active = lanes_max<kSize>(int{unsettled});
    }
    sync_warp();
    return !active;
  }

  // Beside zero columns there are more rows than can be orthogonal, and the surplus only shrinks.
  // So rows far below `size` are left alone, and count as zero.
  JAXLINALG_INLINE void raise_floor(R size) {
    floor_ = larger(floor_, add_square(R{0}, Limits<R>::kEpsilon * size));
  }

  JAXLINALG_INLINE bool rotate(bool active, int first, int second) const {
    const int end = active ? p_.n : 0;
    R x_x = 0, y_y = 0;
    T x_y{};
#pragma unroll 4
    for (int k = own() % 2; k < end; k += 2) {
      const T x = slot().r[first][k], y = slot().r[second][k];
      x_x = add_square(x_x, x);
      y_y = add_square(y_y, y);
      x_y = fma(conj(x), y, x_y);
    }
    x_x = lanes_sum<2>(x_x);
    y_y = lanes_sum<2>(y_y);
    x_y = lanes_sum<2>(x_y);
    const R noise = Limits<R>::kEpsilon * root(x_x) * root(y_y);
    if (smaller(x_x, y_y) <= floor_ || largest_part(x_y) <= noise / 2) return false;
    const auto rotation = Rotation<T>::diagonalizing(x_x, y_y, x_y);
#pragma unroll 2
    for (int k = own() % 2; k < end; k += 2) {
      rotation.apply(slot().r[first][k], slot().r[second][k]);
      rotation.apply(slot().j[first][k], slot().j[second][k]);
    }
    return largest_part(x_y) > 4 * noise;
  }

  const SmallTriangles<T>& p_;
  const Chunk chunk_;
  const std::int64_t matrix_;
  Scale<R> scale_;
  R square_ = 0;                      // of R's norm
  R floor_ = Limits<R>::kSafeSquare;  // for a row's square
  T inverse_;                         // of the lane's entry of the diagonal
};

template <class T, int kSize>
__global__ void __launch_bounds__(2 * kWarp) solve_small_triangles(SmallTriangles<T> p) {
  await_earlier_kernels();
  SmallTriangleSolver<T, kSize>(p).run();
}

template <class T, int kSize = 4>
void launch_small_triangles(const SmallTriangles<T>& p, Stream stream) {
  if constexpr (kSize < SmallTriangles<T>::kMostRows) {
    if (p.n > kSize) return launch_small_triangles<T, 2 * kSize>(p, stream);
  }
  const Grid grid = SmallTriangleSolver<T, kSize>::Chunk::grid(p.batch, Start::kEarly);
  launch<solve_small_triangles<T, kSize>>(grid, stream, p);
}

}  // namespace jaxlinalg::cuda::svd
