// The whole SVD of a tall X, which is A or A^T, around a method that finds S and V.
//
// U is the Q of X V = Q R. The columns of X V are orthogonal but for errors of X's size times eps,
// so R is diagonal to within those. U is thus orthonormal at any rank, and complete if asked for.
#pragma once

#include <optional>

#include "core/qr.h"
#include "core/svd.h"
#include "cuda/common/nvtx.h"
#include "cuda/common/scaling.cuh"
#include "cuda/common/steps.cuh"
#include "cuda/svd/product.cuh"
#include "cuda/svd/right_vectors.cuh"

namespace jaxlinalg::cuda::svd {

template <class T>
struct EntryOf {
  View<const T> x;

  JAXLINALG_INLINE T operator()(std::int64_t matrix, std::int64_t i, std::int64_t j) const {
    return x(matrix, i, j);
  }
};

// The tensor cores drop the low parts of tiny entries. A failure shows in the values, and spreads.
template <class T>
struct Normalized {
  View<const T> x;
  const Real<T>* values;

  JAXLINALG_INLINE T operator()(std::int64_t matrix, std::int64_t i, std::int64_t j) const {
    const Real<T> norm = values[matrix * x.cols];
    return x(matrix, i, j) *
           (norm == norm ? Scale<Real<T>>::to(0, magnitude(norm)).factor() : norm);
  }
};

// V^H with the signs of R's diagonal, which is real.
template <class T>
struct SignedAdjoint {
  View<const T> v, r;

  JAXLINALG_INLINE T operator()(std::int64_t matrix, std::int64_t i, std::int64_t j) const {
    const Real<T> diagonal = real(r(matrix, i, i));
    return conj(v(matrix, j, i)) * (diagonal < 0 ? -1 : diagonal >= 0 ? 1 : diagonal);
  }
};

// A^T = U S V^H gives A = (V^H)^T S U^T.
struct TallProblem : Svd {
  std::int64_t longer = cuda::larger(rows, cols), shorter = cuda::smaller(rows, cols);

  bool is_wide() const { return rows < cols; }
  std::int64_t u_cols() const { return vectors == Vectors::kFull ? longer : shorter; }

  // Whether memory gets the transpose of the tall problem's U, and of its V^H.
  bool transposes_u() const { return is_wide() ? !is_vh_transposed() : column_major; }
  bool transposes_vh() const { return is_wide() ? !column_major : is_vh_transposed(); }
};

// The last steps, and the only ones that write the results' vectors: from V to U and V^H.
template <class T>
class LeftVectors {
 public:
  LeftVectors(const Svd& problem, BumpAllocator& allocator)
      : after_v(allocator), after_r(allocator), p_{problem} {
    v = take_view<T>(allocator, p_.shorter, p_.shorter);
    after_v = allocator;
    const std::int64_t u_cols = p_.u_cols();
    if (u_cols > p_.shorter) own_w_ = take_view<T>(allocator, p_.longer, p_.shorter).data;
    normalized_ = take_view<T>(allocator, p_.longer, p_.shorter);
    r_ = View<T>::of(normalized_.data, u_cols, p_.shorter, p_.transposes_u());
    after_r = allocator;
    orthonormalize_ = {{p_.dtype, p_.batch, p_.longer, p_.shorter, u_cols, p_.transposes_u()},
                       allocator};
  }

  View<T> v;
  BumpAllocator after_v;  // The earlier steps may use what it hands out.
  BumpAllocator after_r;  // The square factor, which is written last, may lie there.

  // X V lies where its Q will, if they have one size. QR reads a matrix before it writes its Q.
  T* w(const Svd::Buffers& buffers) const { return own_w_ ? own_w_ : static_cast<T*>(q(buffers)); }

  void run(View<const T> x, bool has_w, const Svd::Buffers& buffers, Stream stream) const {
    const NvtxRange range("left vectors");
    if (!has_w) {
      fill(p_.batch, normalized_, Normalized<T>{x, static_cast<Real<T>*>(buffers.values)}, stream);
      multiply<T>(p_.batch, {normalized_}, v, View<T>::of(w(buffers), p_.longer, p_.shorter),
                  stream);
    }
    orthonormalize_({w(buffers), q(buffers), r_.data}, stream);
    fill(p_.batch,
         View<T>::of(p_.is_wide() ? buffers.u : buffers.vh, p_.shorter, p_.shorter,
                     p_.transposes_vh()),
         SignedAdjoint<T>{v, r_}, stream);
  }

 private:
  void* q(const Svd::Buffers& buffers) const { return p_.is_wide() ? buffers.vh : buffers.u; }

  const TallProblem p_;
  T* own_w_ = nullptr;
  View<T> normalized_, r_;
  Nested<Qr> orthonormalize_;
};

// A `Method` takes squares, and tall matrices of up to kMostRows rows. Of those it also gives X V.
template <class T, class Method>
class Decomposition {
 public:
  Decomposition(const Svd& problem, void* workspace)
      : p_{problem},
        last_(workspace, p_.batch),
        left_(p_.vectors == Svd::Vectors::kNone ? std::nullopt
                                                : std::make_optional<LeftVectors<T>>(p_, last_)),
        first_(left_ ? left_->after_v : last_),
        triangle_(is_too_tall() ? take_view<T>(first_, p_.shorter, p_.shorter) : View<T>{}),
        second_(first_),
        method_(p_.batch, static_cast<int>(p_.shorter), left_.has_value(), second_) {
    if (!is_too_tall()) return;
    if (p_.is_wide()) transposed_ = take_view<T>(first_, p_.longer, p_.shorter);
    triangulate_ = {{p_.dtype, p_.batch, p_.longer, p_.shorter, 0, false}, first_};
  }

  std::size_t workspace_per_matrix() const { return most_bytes(first_, second_, last_); }

  void run(const Svd::Buffers& buffers, Stream stream) const {
    const auto x = View<const T>::of(buffers.a, p_.longer, p_.shorter, p_.is_wide());
    if (is_too_tall()) {
      if (p_.is_wide()) fill(p_.batch, transposed_, EntryOf<T>{x}, stream);
      triangulate_({p_.is_wide() ? transposed_.data : x.data, nullptr, triangle_.data}, stream);
    }
    const bool gives_w = left_ && p_.longer <= Method::kMostRows;
    method_.run(
        {p_.batch, is_too_tall() ? triangle_ : x, static_cast<Real<T>*>(buffers.values),
         left_ ? left_->v.data : nullptr, gives_w ? left_->w(buffers) : nullptr, buffers.info},
        stream);
    if (left_) left_->run(x, gives_w, buffers, stream);
  }

 private:
  // Then the method gets the R of X's own QR, which has the same S and V.
  bool is_too_tall() const {
    return p_.longer > larger<std::int64_t>(p_.shorter, Method::kMostRows);
  }

  const TallProblem p_;
  BumpAllocator last_;
  const std::optional<LeftVectors<T>> left_;
  BumpAllocator first_;
  const View<T> triangle_;
  BumpAllocator second_;
  const Method method_;
  View<T> transposed_;
  Nested<Qr> triangulate_;
};

// The reduced SVD in a workspace, as the first step of what follows from it.
template <class T>
class Factors {
 public:
  // What is taken from `allocator` later lies over the decomposition's own workspace.
  template <class Problem>
  Factors(const Problem& p, BumpAllocator& allocator)
      : values(take_view<Real<T>>(allocator, 1, smaller(p.rows, p.cols))),
        p_{p.dtype, p.batch, p.rows, p.cols, Svd::Vectors::kReduced, false},
        own_(allocator),
        last_steps_(allocator),
        after_r_(LeftVectors<T>(p_, last_steps_).after_r),
        decompose_(p_, own_) {}

  // Must follow all else that is taken from `allocator`. The vectors lie over what only the
  // decomposition's earlier steps use.
  void place_vectors(BumpAllocator& allocator) {
    const bool wide = p_.rows < p_.cols;
    allocator.pass(after_r_);
    (wide ? u : vh) = take_view<T>(allocator, values.cols, values.cols);
    allocator.pass(last_steps_);
    (wide ? vh : u) = take_view<T>(allocator, p_.rows, p_.cols);
    allocator.pass(own_);
  }

  void find(const void* a, Stream stream) const {
    decompose_({a, u.data, values.data, vh.data, nullptr}, stream);
  }

  const View<Real<T>> values;
  View<T> u, vh;

 private:
  const Svd p_;
  BumpAllocator own_, last_steps_, after_r_;
  const Nested<Svd> decompose_;
};

}  // namespace jaxlinalg::cuda::svd
