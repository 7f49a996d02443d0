// Least squares with no more columns than rows: the solution is that of R X = Q^H B, and Q need not
// be formed.
#pragma once

#include <optional>

#include "core/ormqr.h"
#include "cuda/svd/least_squares.cuh"
#include "cuda/svd/small_least_squares.cuh"

namespace jaxlinalg::cuda::svd {

template <class T>
struct UpperTriangle {
  View<const T> h;

  JAXLINALG_INLINE T operator()(std::int64_t matrix, std::int64_t i, std::int64_t j) const {
    return i <= j ? h(matrix, i, j) : T{};
  }
};

// A row of ColumnSizes, with a thread for each column. For long ones it is left zero.
template <class T>
struct ShortColumnSizes {
  static constexpr int kMostRows = 64;
  View<const T> b;

  JAXLINALG_INLINE int operator()(std::int64_t matrix, std::int64_t, std::int64_t word) const {
    int size = 0;
    if (word == 0 || b.rows > kMostRows) return size;
#pragma unroll 8
    for (int i = 0; i < b.rows; ++i) size = larger(size, magnitude(b(matrix, i, word - 1)));
    return size;
  }
};

// The entries of B with their headroom, if `sign` is -1, or those of X without it.
template <class T>
struct ShiftedColumns {
  View<const T> entries;
  Headroom<T> headroom;
  int sign;

  JAXLINALG_INLINE T operator()(std::int64_t matrix, std::int64_t i, std::int64_t j) const {
    return entries(matrix, i, j) * Scale<Real<T>>{sign * headroom.of(matrix, j)}.factor();
  }
};

// For a matrix of full rank an entry of `given`, or `constant` if there is none. For any other, the
// entry that `target` has.
template <class T>
struct IfFullRank {
  View<const std::int32_t> full;
  View<const T> target, given;
  T constant;

  JAXLINALG_INLINE T operator()(std::int64_t matrix, std::int64_t i, std::int64_t j) const {
    if (!full(matrix, 0, 0)) return target(matrix, i, j);
    return given.data ? given(matrix, i, j) : constant;
  }
};

// The host does not know the ranks, so it launches the SVD for all. But a triangle that
// substitution has solved is replaced by NaN, which costs no reduction and no sweep.
template <class T>
class LargeTriangles {
 public:
  // Its steps borrow the memory that `allocator` hands out next, once `solve` has read its
  // operands.
  LargeTriangles(const LeastSquares& problem, BumpAllocator& allocator)
      : p_(problem),
        r_(take_view<T>(allocator, p_.cols, p_.cols)),
        c_(take_view<T>(allocator, p_.cols, p_.vectors)),
        substituted_(take_view<T>(allocator, p_.cols, p_.vectors)),
        full_(take_view<std::int32_t>(allocator, 1, 1)),
        steps_(allocator),
        test_(p_.dtype, p_.batch, p_.cutoff, r_, full_, steps_),
        substitute_({p_.dtype, p_.batch, p_.cols, p_.vectors, true, false, true, false}, steps_),
        decompose_({p_.dtype, p_.batch, p_.cols, p_.cols, p_.vectors, false, p_.cutoff},
                   allocator) {}

  std::size_t reach_per_matrix() const {
    return larger(steps_.bytes_per_matrix(), decompose_.workspace_per_matrix());
  }

  void solve(View<const T> h, View<const T> reflected, const LeastSquares::Buffers& buffers,
             Stream stream) const {
    fill(p_.batch, r_, UpperTriangle<T>{h}, stream);
    fill(p_.batch, c_, EntryOf<T>{reflected}, stream);
    test_.run(stream);
    substitute_({r_.data, c_.data, substituted_.data}, stream);
    replace<T>(r_, {}, T{std::numeric_limits<Real<T>>::quiet_NaN()}, stream);
    decompose_.run({r_.data, c_.data, buffers.x, buffers.rank}, stream);
    replace<T>(View<T>::of(buffers.x, p_.cols, p_.vectors), substituted_, {}, stream);
    if (buffers.rank)
      replace<std::int32_t>(View<std::int32_t>::of(buffers.rank, 1, 1), {}, p_.cols, stream);
  }

 private:
  template <class V>
  void replace(View<V> target, View<const V> given, V constant, Stream stream) const {
    fill(p_.batch, target, IfFullRank<V>{full_, target, given, constant}, stream);
  }

  const LeastSquares p_;
  const View<T> r_, c_, substituted_;
  const View<std::int32_t> full_;
  BumpAllocator steps_;
  const FullRankTest<T> test_;
  const Nested<TriangularSolve> substitute_;
  const LeastSquaresFromSvd<T> decompose_;
};

template <class T>
class TallLeastSquares {
  using Small = SmallTriangles<T>;

 public:
  TallLeastSquares(const LeastSquares& problem, void* workspace)
      : p_(problem), first_(workspace, p_.batch), second_(first_) {
    sizes_ = take_view<int>(first_, 1, 1 + p_.vectors);
    headroom_.sizes.words = Matrices<int>::compact(sizes_.data, 1, sizes_.cols);
    if (p_.cols > Small::kMostRows || p_.vectors > Small::kMostVectors) large_.emplace(p_, first_);
    h_ = take_view<T>(first_, p_.rows, p_.cols);
    tau_ = take_view<T>(first_, 1, p_.cols);
    second_ = first_;
    sides_ = take_view<T>(second_, p_.rows, p_.vectors);
    reflected_ = take_view<T>(second_, p_.rows, p_.vectors);
    factor_ = {{p_.dtype, p_.batch, p_.rows, p_.cols, false}, first_};
    reflect_ = {{p_.dtype, p_.batch, p_.rows, p_.cols, p_.cols, p_.vectors, true, true}, second_};
  }

  std::size_t workspace_per_matrix() const {
    return larger(most_bytes(first_, second_), large_ ? large_->reach_per_matrix() : 0);
  }

  void run(const LeastSquares::Buffers& buffers, Stream stream) const {
    factor_({buffers.a, h_.data, tau_.data}, stream);
    const auto b = View<const T>::of(buffers.b, p_.rows, p_.vectors);
    fill(p_.batch, sizes_, ShortColumnSizes<T>{b}, stream);
    if (p_.rows > ShortColumnSizes<T>::kMostRows) {
      householder::measure_columns<T>(p_.batch, p_.rows, p_.vectors,
                                      Matrices<const T>::compact(b.data, p_.rows, p_.vectors), {},
                                      headroom_.sizes, stream);
    }
    fill(p_.batch, sides_, ShiftedColumns<T>{b, headroom_, -1}, stream);
    reflect_({h_.data, tau_.data, sides_.data, reflected_.data}, stream);
    if (large_) {
      const auto x = View<T>::of(buffers.x, p_.cols, p_.vectors);
      large_->solve(h_, reflected_, buffers, stream);
      return fill(p_.batch, x, ShiftedColumns<T>{x, headroom_, 1}, stream);
    }
    launch_small_triangles<T>(
        {p_.batch, static_cast<int>(p_.cols), static_cast<int>(p_.vectors), p_.cutoff,
         Matrices<const T>::compact(h_.data, p_.rows, p_.cols),
         Matrices<const T>::compact(reflected_.data, p_.rows, p_.vectors), headroom_,
         Matrices<T>::compact(buffers.x, p_.cols, p_.vectors), buffers.rank},
        stream);
  }

 private:
  const LeastSquares p_;
  BumpAllocator first_, second_;
  std::optional<LargeTriangles<T>> large_;
  View<int> sizes_;
  Headroom<T> headroom_;
  View<T> h_, tau_, sides_, reflected_;
  Nested<Geqrf> factor_;
  Nested<Ormqr> reflect_;
};

}  // namespace jaxlinalg::cuda::svd
