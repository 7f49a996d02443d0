// What follows a reduction: divide and conquer, and the back-transform by blocks of reflectors.
#pragma once

#include "cuda/householder/block_reflector.cuh"
#include "cuda/householder/strips.h"
#include "cuda/tridiagonal/divide_and_conquer.cuh"
#include "cuda/tridiagonal/status.cuh"

namespace jaxlinalg::cuda::tridiagonal {

template <class T, class Status, Spectrum kOf>
class ReducedProblem {
  using R = Real<T>;
  static constexpr int kBlock = householder::kMostReflectors<T>;

 public:
  // `d` and `e` are as for DivideAndConquer.
  ReducedProblem(std::int64_t batch, int n, bool vectors, Matrices<R> d, Matrices<R> e,
                 Status status, BumpAllocator& allocator)
      : batch_(batch),
        n_(n),
        status_(status),
        solver_(batch, n, vectors, d, e, status.failed(), allocator) {
    if (!vectors) return;
    if (!RealScalar<T>) real_vectors_ = allocator.take<R>(n, n);
    gram_ = allocator.take<T>(kBlock, kBlock);
    weights_ = allocator.take<T>(kBlock, n);
  }

  // The values come in the input's scale. `vectors` and `info` may be null.
  void solve(void* values, Matrices<T> vectors, std::int32_t* info, Stream stream) const {
    if constexpr (RealScalar<T>) {
      solver_.run(vectors, stream);
    } else {
      solver_.run(real_vectors_, stream);
      if (vectors.data) elementwise(batch_, n_, n_, Copy<T, R>{real_vectors_, vectors}, stream);
    }
    elementwise(batch_, 1, n_,
                ReportValues<Status, kOf>{solver_.eigenvalues(),
                                          Matrices<R>::compact(values, 1, n_), status_, info},
                stream);
  }

  // The reflectors are those of a QR of `a` without its first `band` rows.
  void back_transform(Matrices<const T> a, Matrices<const T> tau, int band, Matrices<T> vectors,
                      Stream stream) const {
    const Matrices<R> spare = solver_.spare_memory();
    const Matrices<T> scratch{
        reinterpret_cast<T*>(spare.data), 0,
        static_cast<std::int64_t>(spare.batch_stride * sizeof(R) / sizeof(T))};
    using Strips = householder::StripReflectors<T>;
    const int last = round_up(larger(0, n_ - band - Strips::most_rows(batch_, n_)), kBlock);
    if (const int rows = n_ - band - last; rows > 0) {
      const Strips strips{batch_,  rows, rows, a.from(last + band, last), tau.from(0, last),
                          weights_};
      strips.form_triangles(stream);
      strips.apply(householder::Applying::kQ, vectors.from(last + band, 0), n_, stream);
    }
    for (int first = smaller(last, round_up(n_ - band, kBlock)) - kBlock; first >= 0;
         first -= kBlock) {
      const int rows = n_ - band - first;
      const householder::BlockReflector<T> block{batch_,
                                                 rows,
                                                 smaller(rows, kBlock),
                                                 a.from(first + band, first),
                                                 tau.from(0, first),
                                                 gram_,
                                                 scratch,
                                                 0,
                                                 0};
      block.compute_gram(stream);
      block.apply(vectors.from(first + band, 0), n_, weights_, stream);
    }
  }

 private:
  const std::int64_t batch_;
  const int n_;
  const Status status_;
  const DivideAndConquer<R, kOf> solver_;
  Matrices<R> real_vectors_;
  Matrices<T> gram_, weights_;
};

}  // namespace jaxlinalg::cuda::tridiagonal
