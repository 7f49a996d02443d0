// eigh at any size: reduction, divide and conquer, and the back-transform by blocks of reflectors.
//
// precision="fast" changes nothing. Single products save under 3%, and break its bound on
// orthogonality.
#pragma once

#include "cuda/common/mirror.cuh"
#include "cuda/common/nvtx.h"
#include "cuda/eigh/passes.cuh"
#include "cuda/eigh/reduction.cuh"
#include "cuda/eigh/routes.h"
#include "cuda/eigh/two_stage_reduction.cuh"
#include "cuda/tridiagonal/reduced_problem.cuh"

namespace jaxlinalg::cuda::eigh {

// `Reducer` is Reduction or TwoStageReduction.
template <class T, class Reducer>
class BlockedEigh {
  static constexpr int kBand = Reducer::kBand;
  static constexpr bool kTwoStages = kBand > 1;

 public:
  BlockedEigh(const Eigh& problem, void* workspace)
      : p_(problem),
        n_(static_cast<int>(problem.n)),
        allocator_(workspace, problem.batch),
        status_{allocator_.take<int>(1, EighStatus<T>::kWords)},
        reduction_(p_.batch, n_, allocator_),
        solver_(p_.batch, n_, p_.vectors, reduction_.diagonal, reduction_.off_diagonal, status_,
                allocator_) {}

  std::size_t workspace_per_matrix() const {
    if constexpr (kTwoStages)
      return larger(allocator_.bytes_per_matrix(), reduction_.reach_per_matrix);
    return allocator_.bytes_per_matrix();
  }

  void run(const Eigh::Buffers& buffers, Stream stream) const {
    const LowerTriangle<T> input{Matrices<const T>::compact(buffers.a, n_, n_), n_, p_.upper,
                                 p_.symmetrize};
    const std::int64_t padded = reduction_.a.batch_stride / reduction_.a.stride;
    NvtxRange phase("scaling");
    elementwise(p_.batch, 1, status_.kWords, SetDiagonal<int>{status_.words}, stream);
    elementwise(p_.batch, n_, n_,
                tridiagonal::Measure<LowerTriangle<T>, EighStatus<T>>{input, status_}, stream);
    elementwise(p_.batch, padded, padded, ScaleTriangle<T>{input, reduction_.a, status_}, stream);

    if constexpr (kTwoStages) {
      phase.next("reduction to a band");
      reduction_.to_band.run(stream);
      phase.next("bulge chasing");
      reduction_.to_tridiagonal.run(stream);
    } else {
      phase.next("reduction");
      reduction_.run(status_.arrivals(), stream);
    }

    phase.next("divide and conquer");
    const auto vectors = Matrices<T>::compact(buffers.vectors, n_, n_);
    solver_.solve(buffers.values, vectors, buffers.info, stream);
    if (!p_.vectors) return;

    if constexpr (kTwoStages) {
      phase.next("back-transform to the band");
      householder::multiply_by_sweeps(p_.batch, reduction_.sweeps, vectors, n_, stream);
    }
    phase.next("back-transform");
    solver_.back_transform(reduction_.a, reduction_.tau, kBand, vectors, stream);
    elementwise(p_.batch, n_, n_, FillNan<T>{vectors, status_.failed()}, stream);
    if (p_.column_major) mirror_in_place<Mirror::kTranspose>(p_.batch, n_, vectors, stream);
  }

 private:
  const Eigh p_;
  const int n_;
  BumpAllocator allocator_;
  const EighStatus<T> status_;
  const Reducer reduction_;
  const tridiagonal::ReducedProblem<T, EighStatus<T>, tridiagonal::Spectrum::kEigenvalues> solver_;
};

}  // namespace jaxlinalg::cuda::eigh
