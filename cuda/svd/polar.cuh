// The polar decomposition from the SVD: U D V^H and V D S V^H.
#pragma once

#include "core/lu.h"
#include "cuda/svd/decomposition.cuh"
#include "cuda/svd/small_polar.cuh"

namespace jaxlinalg::cuda::svd {

template <class T>
struct OrientedColumns {
  View<const T> u;
  Orientation<T> orientation;

  JAXLINALG_INLINE T operator()(std::int64_t matrix, std::int64_t i, std::int64_t j) const {
    return u(matrix, i, j) * orientation.d(matrix, j);
  }
};

// Each factor of P takes the values' roots, which are never tiny.
template <class T>
struct RootedRows {
  View<const T> vh;
  View<const Real<T>> values;
  Orientation<T> orientation;

  JAXLINALG_INLINE T operator()(std::int64_t matrix, std::int64_t i, std::int64_t j) const {
    return vh(matrix, i, j) * (std::sqrt(values(matrix, 0, i)) * orientation.d(matrix, i));
  }
};

// In place: an entry below the diagonal keeps its value.
template <class T>
struct FromLower {
  View<const T> p;

  JAXLINALG_INLINE T operator()(std::int64_t matrix, std::int64_t i, std::int64_t j) const {
    return hermitian_entry(p(matrix, larger(i, j), smaller(i, j)), i, j);
  }
};

template <class T>
class PolarFromSvd {
 public:
  PolarFromSvd(const Polar& problem, void* workspace)
      : p_(problem), allocator_(workspace, p_.batch), svd_(p_, allocator_) {
    if (p_.proper) take_determinants();
    svd_.place_vectors(allocator_);
  }

  std::size_t workspace_per_matrix() const { return allocator_.bytes_per_matrix(); }

  void run(const Polar::Buffers& buffers, Stream stream) const {
    svd_.find(buffers.a, stream);
    if (p_.proper) {
      determinant_({.a = svd_.u.data, .sign = orientation_.of_u.data}, stream);
      determinant_({.a = svd_.vh.data, .sign = orientation_.of_vh.data}, stream);
    }
    if (larger(p_.rows, p_.cols) <= SmallPolar<T>::kLongestSide) {
      return launch_small_polar<T>({p_.batch, svd_.u, svd_.vh, svd_.values, orientation_,
                                    static_cast<T*>(buffers.u), static_cast<T*>(buffers.p)},
                                   stream);
    }
    if (p_.proper) fill(p_.batch, svd_.u, OrientedColumns<T>{svd_.u, orientation_}, stream);
    multiply<T>(p_.batch, {svd_.u}, svd_.vh, View<T>::of(buffers.u, p_.rows, p_.cols), stream);

    if (p_.proper)
      fill(p_.batch, svd_.u, RootedRows<T>{svd_.vh, svd_.values, orientation_}, stream);
    fill(p_.batch, svd_.vh, RootedRows<T>{svd_.vh, svd_.values, {}}, stream);
    const auto p = View<T>::of(buffers.p, p_.cols, p_.cols);
    multiply<T>(p_.batch, {svd_.vh, true}, p_.proper ? svd_.u : svd_.vh, p, stream);
    fill(p_.batch, p, FromLower<T>{p}, stream);
  }

 private:
  void take_determinants() {
    orientation_ = {take_view<T>(allocator_, 1, 1), take_view<T>(allocator_, 1, 1), p_.cols - 1};
    determinant_ = {{.dtype = p_.dtype,
                     .goal = Lu::Goal::kDeterminant,
                     .batch = p_.batch,
                     .rows = p_.rows,
                     .cols = p_.cols},
                    allocator_};
  }

  const Polar p_;
  BumpAllocator allocator_;
  Factors<T> svd_;
  Orientation<T> orientation_{};
  Nested<Lu> determinant_;
};

}  // namespace jaxlinalg::cuda::svd
