// Proves, from the norm of its inverse, that a triangle has no singular value that counts as zero.
// Such a system needs only a substitution.
#pragma once

#include "core/solve.h"
#include "core/svd.h"
#include "cuda/common/lanes.cuh"
#include "cuda/common/scaling.cuh"
#include "cuda/common/steps.cuh"
#include "cuda/svd/views.cuh"

namespace jaxlinalg::cuda::svd {

// From the Frobenius norm, and its product with the inverse's. The margins cover the inverse's own
// error. Anything that is not finite gives false.
template <class R>
JAXLINALG_INLINE bool proves_full_rank(const Cutoff& cutoff, R norm, R condition) {
  return condition * Limits<R>::kEpsilon < R(0.125) &&
         2 * condition * cutoff.of_full_rank(norm) < norm;
}

template <class T>
struct RankProof {
  static constexpr int kWarps = 8;
  std::int64_t batch;
  Cutoff cutoff;
  View<const T> r, inverse;  // The second is times `units`.
  View<Real<T>> units;       // the diagonal's largest entry, or zero if it already shows too much
  View<Real<T>> squares;     // of each row of both, without the unit
  View<std::int32_t> full;

  // A warp for each item.
  static Grid grid(std::int64_t items) {
    return {ceil_div(items, kWarps), kWarps * kWarp, 0, Start::kEarly};
  }
  JAXLINALG_INLINE static std::int64_t item() {
    return std::int64_t{blockIdx.x} * kWarps + warp_index();
  }
};

template <class T>
__global__ void __launch_bounds__(RankProof<T>::kWarps* kWarp) read_pivots(RankProof<T> p) {
  using R = Real<T>;
  await_earlier_kernels();
  const std::int64_t matrix = p.item();
  if (matrix >= p.batch) return;
  R most = 0, least = Limits<R>::kLargest;
  for (int i = threadIdx.x % kWarp; i < p.r.rows; i += kWarp) {
    most = larger(most, largest_part(p.r(matrix, i, i)));
    least = smaller(least, largest_part(p.r(matrix, i, i)));
  }
  most = lanes_max<kWarp>(most);
  least = -lanes_max<kWarp>(-least);
  if (threadIdx.x % kWarp == 0)
    p.units(matrix, 0, 0) = proves_full_rank(p.cutoff, most, most / least) ? most : 0;
}

template <class T>
struct UnitMatrix {
  View<const Real<T>> units;

  JAXLINALG_INLINE T operator()(std::int64_t matrix, std::int64_t i, std::int64_t j) const {
    return from_real<T>(i == j ? units(matrix, 0, 0) : 0);
  }
};

template <class T>
__global__ void __launch_bounds__(RankProof<T>::kWarps* kWarp) square_rows(RankProof<T> p) {
  using R = Real<T>;
  await_earlier_kernels();
  const std::int64_t matrix = p.item() / p.r.rows, i = p.item() % p.r.rows;
  if (matrix >= p.batch) return;
  const R factor = 1 / p.units(matrix, 0, 0);
  R of_r = 0, of_inverse = 0;
#pragma unroll 4
  for (std::int64_t j = i + threadIdx.x % kWarp; j < p.r.cols; j += kWarp) {
    of_r = add_square(of_r, p.r(matrix, i, j) * factor);
    of_inverse = add_square(of_inverse, p.inverse(matrix, i, j));
  }
  of_r = lanes_sum<kWarp>(of_r);
  of_inverse = lanes_sum<kWarp>(of_inverse);
  if (threadIdx.x % kWarp < 2)
    p.squares(matrix, threadIdx.x % kWarp, i) = threadIdx.x % kWarp == 0 ? of_r : of_inverse;
}

template <class T>
__global__ void __launch_bounds__(RankProof<T>::kWarps* kWarp) judge_ranks(RankProof<T> p) {
  await_earlier_kernels();
  const std::int64_t matrix = p.item();
  if (matrix >= p.batch) return;
  const auto norm = [&](int which) {
    Real<T> square = 0;
    for (int i = threadIdx.x % kWarp; i < p.r.rows; i += kWarp)
      square += p.squares(matrix, which, i);
    return std::sqrt(lanes_sum<kWarp>(square));
  };
  const Real<T> of_r = norm(0), of_inverse = norm(1);
  if (threadIdx.x % kWarp == 0) {
    p.full(matrix, 0, 0) =
        proves_full_rank(p.cutoff, of_r * p.units(matrix, 0, 0), of_r * of_inverse);
  }
}

template <class T>
class FullRankTest {
 public:
  FullRankTest(Dtype dtype, std::int64_t batch, Cutoff cutoff, View<const T> r,
               View<std::int32_t> full, BumpAllocator& allocator)
      : identity_(take_view<T>(allocator, r.rows, r.rows)),
        inverse_(take_view<T>(allocator, r.rows, r.rows)),
        proof_{batch,
               cutoff,
               r,
               inverse_,
               take_view<Real<T>>(allocator, 1, 1),
               take_view<Real<T>>(allocator, 2, r.rows),
               full},
        invert_({dtype, batch, r.rows, r.rows, true, false, true, false}, allocator) {}

  void run(Stream stream) const {
    launch<read_pivots<T>>(proof_.grid(proof_.batch), stream, proof_);
    fill(proof_.batch, identity_, UnitMatrix<T>{proof_.units}, stream);
    invert_({proof_.r.data, identity_.data, inverse_.data}, stream);
    launch<square_rows<T>>(proof_.grid(proof_.batch * proof_.r.rows), stream, proof_);
    launch<judge_ranks<T>>(proof_.grid(proof_.batch), stream, proof_);
  }

 private:
  View<T> identity_, inverse_;
  RankProof<T> proof_{};
  Nested<TriangularSolve> invert_;
};

}  // namespace jaxlinalg::cuda::svd
