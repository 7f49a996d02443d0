// What follows a reduction: the reduced matrix's own problem, and the back-transform by blocks of
// reflectors.
#pragma once

#include "cuda/householder/block_reflector.cuh"
#include "cuda/householder/fused_blocks.h"
#include "cuda/householder/strips.h"
#include "cuda/tridiagonal/divide_and_conquer.cuh"
#include "cuda/tridiagonal/status.cuh"
#include "cuda/tridiagonal/twisted_solver.h"

namespace jaxlinalg::cuda::tridiagonal {

// Those of a QR of `a` without its first `band` rows. A band of one gives the reduced matrix.
template <class T>
struct Reflectors {
  Matrices<const T> a, tau;
  int band;
};

template <class T, Spectrum kOf>
class ReducedProblem {
  using R = Real<T>;
  static constexpr int kBlock = householder::kMostReflectors<T>;
  static constexpr bool kMayTwist = Limits<R>::kSingle && !kSingular<kOf>;

 public:
  // `d` and `e` are as for DivideAndConquer.
  ReducedProblem(std::int64_t batch, int n, bool vectors, Matrices<R> d, Matrices<R> e,
                 Status<R> status, BumpAllocator& allocator)
      : batch_(batch),
        n_(n),
        status_(status),
        borrowed_(allocator),
        solver_(batch, n, vectors, d, e, status.failed(), allocator) {
    if constexpr (kMayTwist) {
      twisted_ = {batch, n, vectors, d, e, status.failed(), borrowed_};
      allocator.pass(borrowed_);
    }
    if (!vectors) return;
    if (!RealScalar<T>) real_vectors_ = allocator.take<R>(n, n);
    gram_ = allocator.take<T>(kBlock, kBlock);
    weights_ = allocator.take<T>(kBlock, n);
  }

  // The values come in the input's scale. `vectors` and `info` may be null.
  void solve(const Reflectors<T>& q, void* values, Matrices<T> vectors, std::int32_t* info,
             Stream stream) const {
    Matrices<R> sorted;
    if constexpr (RealScalar<T>) {
      sorted = solve_reduced(vectors, stream, [&](Matrices<T> lower) {
        reflect(q, first_early(q.band), n_ - q.band, lower, n_ - solver_.middle(), stream);
      });
    } else {
      sorted = solve_reduced(real_vectors_, stream, [](Matrices<R>) {});
      if (vectors.data) elementwise(batch_, n_, n_, Copy<T, R>{real_vectors_, vectors}, stream);
    }
    elementwise(batch_, 1, n_,
                ReportValues<R, kOf>{sorted, Matrices<R>::compact(values, 1, n_), status_, info},
                stream);
  }

  // By the reflectors that `solve` has left.
  void back_transform(const Reflectors<T>& q, Matrices<T> vectors, Stream stream) const {
    reflect(q, 0, first_early(q.band), vectors, n_, stream);
  }

 private:
  using Strips = householder::StripReflectors<T>;

  bool twists() const { return kMayTwist && twisted_.suits(); }

  // Returns the values.
  template <class BeforeLastMerge>
  Matrices<R> solve_reduced(Matrices<R> vectors, Stream stream, BeforeLastMerge before_last) const {
    if constexpr (kMayTwist) {
      if (twists()) {
        twisted_.run(vectors, stream);
        return twisted_.eigenvalues();
      }
    }
    solver_.run(vectors, stream, before_last);
    return solver_.eigenvalues();
  }

  int first_of_strips(int band) const {
    return round_up(larger(0, n_ - band - Strips::most_rows(batch_, n_)), kBlock);
  }

  // Reflectors below the last tear are applied before the last merge, to half as many vectors. It
  // does not pay to split the strips' launch for that.
  int first_early(int band) const {
    const int first = round_up(solver_.middle() - 1, kBlock);
    const bool pays = RealScalar<T> && band == 1 && !twists() && first <= first_of_strips(band);
    return pays ? smaller(first, n_ - band) : n_ - band;
  }

  Matrices<T> scratch() const {
    const Matrices<R> spare = solver_.spare_memory();
    return {reinterpret_cast<T*>(spare.data), 0,
            static_cast<std::int64_t>(spare.batch_stride * sizeof(R) / sizeof(T))};
  }

  // By the last reflectors before `end`, as fused blocks or by strips. Returns the first of them.
  int reflect_at_once(const Reflectors<T>& q, int begin, int end, Matrices<T> vectors, int cols,
                      Stream stream) const {
    const auto [a, tau, band] = q;
    if constexpr (std::is_same_v<T, float>) {
      using Fused = householder::FusedBlocks;
      const int first = round_up(larger(begin, n_ - band - Fused::kMostRows), kBlock);
      const Fused blocks{batch_,
                         n_ - band - first,
                         end - first,
                         a.from(first + band, first),
                         tau.from(0, first),
                         scratch(),
                         0};
      if (first < end && blocks.suit(cols)) {
        blocks.apply(vectors.from(first + band, 0), cols, stream);
        return first;
      }
    }
    const int first = first_of_strips(band);
    if (const int rows = end - first; rows > 0) {
      const Strips strips{batch_,  rows, rows, a.from(first + band, first), tau.from(0, first),
                          weights_};
      strips.form_triangles(stream);
      strips.apply(householder::Applying::kQ, vectors.from(first + band, 0), cols, stream);
    }
    return first;
  }

  // By the reflectors from `begin` to before `end`.
  void reflect(const Reflectors<T>& q, int begin, int end, Matrices<T> vectors, int cols,
               Stream stream) const {
    if (begin == end) return;
    const auto [a, tau, band] = q;
    const int last = reflect_at_once(q, begin, end, vectors, cols, stream);
    for (int first = smaller(last, round_up(end, kBlock)) - kBlock; first >= begin;
         first -= kBlock) {
      const int rows = n_ - band - first;
      const householder::BlockReflector<T> block{batch_,
                                                 rows,
                                                 smaller(rows, kBlock),
                                                 a.from(first + band, first),
                                                 tau.from(0, first),
                                                 gram_,
                                                 scratch(),
                                                 0,
                                                 0};
      block.compute_gram(stream);
      block.apply(vectors.from(first + band, 0), cols, weights_, stream);
    }
  }

  const std::int64_t batch_;
  const int n_;
  const Status<R> status_;
  BumpAllocator borrowed_;  // The two solvers share their memory.
  const DivideAndConquer<R, kOf> solver_;
  TwistedSolver twisted_;
  Matrices<R> real_vectors_;
  Matrices<T> gram_, weights_;
};

}  // namespace jaxlinalg::cuda::tridiagonal
