// eigh at any size: reduction, the tridiagonal problem, and the back-transform by blocks of
// reflectors.
//
// precision="fast" changes only the reduction. Single products after it would save under 3%, and
// break the bound on orthogonality.
#pragma once

#include "cuda/common/failures.cuh"
#include "cuda/common/mirror.cuh"
#include "cuda/common/nvtx.h"
#include "cuda/eigh/half_reduction.cuh"
#include "cuda/eigh/passes.cuh"
#include "cuda/eigh/reduction.cuh"
#include "cuda/eigh/routes.h"
#include "cuda/eigh/two_stage_reduction.cuh"
#include "cuda/tridiagonal/reduced_problem.cuh"

namespace jaxlinalg::cuda::eigh {

// `Reducer` is Reduction, HalfReduction or TwoStageReduction.
template <class T, class Reducer>
class BlockedEigh {
  using Status = tridiagonal::Status<Real<T>>;
  static constexpr int kBand = Reducer::kBand;
  static constexpr bool kTwoStages = kBand > 1;

 public:
  BlockedEigh(const Eigh& problem, void* workspace)
      : p_(problem),
        n_(static_cast<int>(problem.n)),
        allocator_(workspace, problem.batch),
        status_{allocator_.take<int>(1, Status::kWords), target(n_)},
        reduction_(p_.batch, n_, allocator_),
        solver_(p_.batch, n_, p_.vectors, reduction_.diagonal, reduction_.off_diagonal, status_,
                allocator_) {}

  std::size_t workspace_per_matrix() const {
    if constexpr (requires { reduction_.reach_per_matrix; })
      return larger(allocator_.bytes_per_matrix(), reduction_.reach_per_matrix);
    return allocator_.bytes_per_matrix();
  }

  void run(const Eigh::Buffers& buffers, Stream stream) const {
    const LowerTriangle<T> input{Matrices<const T>::compact(buffers.a, n_, n_), n_, p_.upper,
                                 p_.symmetrize};
    const std::int64_t padded = reduction_.a.batch_stride / reduction_.a.stride;
    NvtxRange phase("scaling");
    elementwise(p_.batch, 1, status_.kWords, SetDiagonal<int>{status_.words}, stream);
    elementwise(p_.batch, n_, n_, tridiagonal::Measure<LowerTriangle<T>, Real<T>>{input, status_},
                stream);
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

    phase.next("tridiagonal problem");
    const auto vectors = Matrices<T>::compact(buffers.vectors, n_, n_);
    const tridiagonal::Reflectors<T> q{reduction_.a, reduction_.tau, kBand};
    solver_.solve(q, buffers.values, vectors, buffers.info, stream);
    if (!p_.vectors) return;

    if constexpr (kTwoStages) {
      phase.next("back-transform to the band");
      householder::multiply_by_sweeps(p_.batch, reduction_.sweeps, vectors, n_, stream);
    }
    phase.next("back-transform");
    solver_.back_transform(q, vectors, stream);
    fill_failed<T>(p_.batch, n_, n_, vectors, status_.failed(), stream);
    if (p_.column_major) mirror_in_place<Mirror::kTranspose>(p_.batch, n_, vectors, stream);
  }

 private:
  // The exponent of the largest entry, once scaled.
  static int target(int n) {
    if constexpr (std::is_same_v<Reducer, HalfReduction<float>>)
      return HalfPanels::largest_exponent(n);
    return Exponent<Real<T>>::kBias / 3 - 26;  // Leaves room for the reduction's cubes.
  }

  const Eigh p_;
  const int n_;
  BumpAllocator allocator_;
  const Status status_;
  const Reducer reduction_;
  const tridiagonal::ReducedProblem<T, tridiagonal::Spectrum::kEigenvalues> solver_;
};

}  // namespace jaxlinalg::cuda::eigh
