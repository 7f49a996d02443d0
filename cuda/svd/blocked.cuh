// The singular values and right vectors of square matrices of any size: the reduction to a
// bidiagonal matrix, divide and conquer, and the back-transform by blocks of reflectors.
#pragma once

#include <utility>

#include "cuda/common/clear.cuh"
#include "cuda/common/mirror.cuh"
#include "cuda/common/nvtx.h"
#include "cuda/svd/bidiagonal.cuh"
#include "cuda/svd/grid_reduction.cuh"
#include "cuda/svd/right_vectors.cuh"
#include "cuda/tridiagonal/reduced_problem.cuh"

namespace jaxlinalg::cuda::svd {

template <class T>
class Reduction {
  using Problem = Bidiagonalization<T>;
  using Kernel = Bidiagonalizer<T>;
  // With less, a block's share takes less time than the barriers between the blocks.
  static constexpr std::int64_t kLeastBlockBytes = 32 << 10;

 public:
  // All but its results lie in the memory that `allocator` hands out next.
  Reduction(std::int64_t batch, int n, BumpAllocator& allocator)
      : borrowed(allocator), p_{{batch, n}} {
    p_.a = allocator.take<T>(n, n);
    p_.tau = allocator.take<T>(1, n);
    p_.bidiagonal = allocator.take<Real<T>>(2, n);
    borrowed = allocator;
    slots_ = borrowed.take<T>(4, GridReduction<T>::slot_room(n));
    const int blocks = most_blocks(n);
    p_.lines = borrowed.take<T>(
        1, Problem::kPartials * p_.width() + blocks * p_.partial_entries(kMostReducingThreads));
    p_.squares = borrowed.take<Real<T>>(1, blocks);
    p_.head = borrowed.take<T>(1, 1);
    p_.scalars = borrowed.take<typename Problem::RowScalars>(1, n + blocks);
  }

  BumpAllocator borrowed;

  Matrices<T> matrices() const { return p_.a; }
  Matrices<T> tau() const { return p_.tau; }
  Matrices<Real<T>> bidiagonal() const { return p_.bidiagonal; }

  // Each launch partitions what is left afresh. `arrivals` is a counter for each matrix, zero at
  // first.
  void run(Matrices<const int> failed, Matrices<int> arrivals, Stream stream) const {
    Problem p = p_;
    p.failed = failed;
    p.arrivals = arrivals;
    const auto cycles_at = [&](int size) { return arrange_grid<T>(p.batch, size).cycles; };
    for (bool cleared = false; p.size > 0; p.advance()) {
      const auto spread = arrange_grid<T>(p.batch, p.size);
      if (!spread.launch) {
        p.steps = smaller(p.size, round_up(p.size / 16 + 1, kWarp));
        const Grid grid = arrange(p);
        launch<bidiagonalize<T>>(grid, stream, p);
        if (p.blocks > 1) p.earlier_arrivals += 2 * p.steps * p.blocks;
        continue;
      }
      if (spread.uses_slots && !std::exchange(cleared, true)) clear(p.batch, slots_, stream);
      p.steps = smaller(p.size, spread.steps(p.size, 0, cycles_at));
      spread.launch(spread.grid, stream, {p, spread.layout, slots_});
    }
  }

 private:
  static int most_blocks(int size) {
    return static_cast<int>(smaller<std::int64_t>(
        ceil_div<std::int64_t>(sizeof(T) * size * size, kLeastBlockBytes), 256));
  }

  // As many blocks share a matrix as hold it on chip, and more while the card has them to spare.
  static Grid arrange(Problem& p) {
    const Device& device = current_device();
    const int threads = p.size > 128 ? kMostReducingThreads : kMostReducingThreads / 2;
    const std::size_t row_bytes = p.width() * sizeof(T);
    const auto share = [&](int blocks) {
      p.blocks = blocks;
      const std::size_t staged = Kernel::staged_bytes(p, threads);
      p.stages = 3 * staged <= 2 * device.shared_bytes;
      const std::size_t bytes = sizeof(typename Kernel::Shared) + (p.stages ? staged : 0);
      p.cached_rows = smaller<int>(p.block_rows(), (device.shared_bytes - bytes) / row_bytes);
      return bytes + p.cached_rows * row_bytes;
    };
    std::size_t bytes = share(1);
    if (p.cached_rows < p.size) {
      const int most = smaller(most_blocks(p.size), device.coresident_blocks());
      bytes = share(places_before(most, 0, larger<int>(1, device.multiprocessors / p.batch)));
      while (p.cached_rows < p.block_rows() && p.blocks < most) bytes = share(p.blocks + 1);
    }
    const std::int64_t at_once =
        p.blocks > 1 && device.cooperative_launches
            ? smaller<std::int64_t>(p.batch, device.multiprocessors / p.blocks)
            : p.batch;
    return Grid{at_once * p.blocks, threads, bytes, Start::kEarly}.coresident(p.blocks, device);
  }

  Problem p_;
  Matrices<T> slots_;
};

template <class T>
using Status = tridiagonal::Status<Real<T>>;

// A matrix that is not finite is solved as if it were zero.
template <class T>
struct ScaleAndPad {
  static constexpr int kRows = 8;
  View<const T> a;
  Matrices<T> scaled;
  Status<T> status;

  JAXLINALG_INLINE void operator()(const Run<kRows>& run) const {
    const bool reads = run.col < a.cols && !status.failed()(run.matrix, 0, 0);
    const Real<T> factor = status.scale(run.matrix).factor();
    run.map([&](std::int64_t row) { return reads ? a(run.matrix, row, run.col) : T{}; },
            [&](std::int64_t row, T entry) { scaled(run.matrix, row, run.col) = entry * factor; });
  }
};

template <class T>
class BlockedRightVectors {
 public:
  static constexpr int kMostRows = 0;

  BlockedRightVectors(std::int64_t batch, int n, bool vectors, BumpAllocator& allocator)
      : batch_(batch),
        n_(n),
        status_{allocator.take<int>(1, Status<T>::kWords), kTarget},
        reduction_(batch, n, allocator),
        solver_(batch, n, vectors, allocator.take<Real<T>>(1, n), reduction_.bidiagonal(), status_,
                allocator) {
    allocator.pass(reduction_.borrowed);
  }

  // It leaves `w` alone.
  void run(const RightVectors<T>& p, Stream stream) const {
    const Matrices<T> a = reduction_.matrices();
    NvtxRange phase("scaling");
    elementwise(batch_, 1, status_.kWords, SetDiagonal<int>{status_.words}, stream);
    elementwise(batch_, n_, n_, tridiagonal::Measure<View<const T>, Real<T>>{p.a, status_}, stream);
    elementwise(batch_, n_, a.stride, ScaleAndPad<T>{p.a, a, status_}, stream);
    phase.next("reduction");
    reduction_.run(status_.failed(), status_.arrivals(), stream);
    if (p.v) mirror_in_place<Mirror::kTranspose>(batch_, n_, a, stream);

    phase.next("divide and conquer");
    const auto v = Matrices<T>::compact(p.v, n_, n_);
    const tridiagonal::Reflectors<T> q{a, reduction_.tau(), 1};
    solver_.solve(q, p.values, v, p.info, stream);
    if (!p.v) return;

    phase.next("back-transform");
    solver_.back_transform(q, v, stream);
  }

 private:
  static constexpr int kTarget = Exponent<Real<T>>::kRoomy - 8;  // room for the sum of all squares

  const std::int64_t batch_;
  const int n_;
  const Status<T> status_;
  const Reduction<T> reduction_;
  const tridiagonal::ReducedProblem<T, tridiagonal::Spectrum::kSingularValues> solver_;
};

}  // namespace jaxlinalg::cuda::svd
