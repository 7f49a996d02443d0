// Multiplies by Q at any size, a block of reflectors at a time.
#pragma once

#include "cuda/common/elementwise.cuh"
#include "cuda/common/transpose.cuh"
#include "cuda/householder/block_reflector.cuh"
#include "cuda/householder/column_scales.cuh"
#include "cuda/ormqr/routes.h"

namespace jaxlinalg::cuda::ormqr {

template <class T>
struct UnscaleColumns {
  static constexpr int kRows = 8;
  Matrices<T> x;
  householder::ColumnSizes<T> sizes;

  JAXLINALG_INLINE void operator()(const Run<kRows>& run) const {
    const auto scale = sizes.scale(run.matrix, run.col);
    run.map([&](std::int64_t row) { return x(run.matrix, row, run.col); },
            [&](std::int64_t row, T entry) { x(run.matrix, row, run.col) = scale.undone(entry); });
  }
};

template <class T>
class BlockedOrmqr {
  static constexpr int kBlock = householder::kMostReflectors<T>;

 public:
  BlockedOrmqr(const Ormqr& problem, void* workspace)
      : p_(problem), allocator_(workspace, problem.batch) {
    const std::int64_t block = smaller<std::int64_t>(p_.reflectors, kBlock);
    gram_ = allocator_.take<T>(block, block);
    weights_ = allocator_.take<T>(block, p_.vectors);
    scratch_ = allocator_.take<T>(1, p_.rows < 256 ? 0 : p_.rows * block / 4);
    sizes_.words = allocator_.take<int>(1, 1 + p_.vectors);
    if (!p_.left) adjoint_ = allocator_.take<T>(p_.rows, p_.vectors);
  }

  std::size_t workspace_per_matrix() const { return allocator_.bytes_per_matrix(); }

  void run(const Ormqr::Buffers& buffers, Stream stream) const {
    const std::int64_t rows = p_.left ? p_.rows : p_.vectors, cols = p_.left ? p_.vectors : p_.rows;
    const auto c = Matrices<const T>::compact(buffers.c, rows, cols);
    const auto product = Matrices<T>::compact(buffers.product, rows, cols);
    if (p_.left) {
      reflect_scaled(buffers, c, product, stream);
    } else {
      transpose<T>(p_.batch, {c, adjoint_, rows, cols, true}, stream);
      reflect_scaled(buffers, adjoint_, adjoint_, stream);
      transpose<T>(p_.batch, {adjoint_, product, cols, rows, true}, stream);
    }
  }

 private:
  // The parts of a split product would underflow for a tiny vector.
  void reflect_scaled(const Ormqr::Buffers& buffers, Matrices<const T> c, Matrices<T> x,
                      Stream stream) const {
    elementwise(p_.batch, 1, 1 + p_.vectors, SetDiagonal<int>{sizes_.words}, stream);
    householder::scale_columns<T>(p_.batch, p_.rows, p_.vectors, {c, x, sizes_}, stream);
    reflect(buffers, x, stream);
    elementwise(p_.batch, p_.rows, p_.vectors, UnscaleColumns<T>{x, sizes_}, stream);
  }

  void reflect(const Ormqr::Buffers& buffers, Matrices<T> x, Stream stream) const {
    const auto h = Matrices<const T>::compact(buffers.h, p_.rows, p_.cols);
    const auto tau = Matrices<const T>::compact(buffers.tau, 1, p_.reflectors);
    const std::int64_t turns = ceil_div(p_.reflectors, kBlock);
    for (std::int64_t turn = 0; turn < turns; ++turn) {
      const std::int64_t first = (p_.reduces() ? turn : turns - 1 - turn) * kBlock;
      const householder::BlockReflector<T> block{p_.batch,
                                                 p_.rows - first,
                                                 places_before(p_.reflectors, first, kBlock),
                                                 h.from(first, first),
                                                 tau.from(0, first),
                                                 gram_,
                                                 scratch_};
      block.compute_gram(stream);
      if (p_.reduces()) {
        block.reduce(x.from(first, 0), p_.vectors, weights_, stream);
      } else {
        block.apply(x.from(first, 0), p_.vectors, weights_, stream);
      }
    }
  }

  const Ormqr p_;
  BumpAllocator allocator_;
  Matrices<T> gram_, weights_, scratch_, adjoint_;
  householder::ColumnSizes<T> sizes_;
};

}  // namespace jaxlinalg::cuda::ormqr
