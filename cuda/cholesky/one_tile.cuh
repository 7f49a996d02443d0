// Float32 Cholesky of a matrix that is one tile, by a block with a warp for each 16 rows.
#pragma once

#include "cuda/cholesky/diagonal_tile.cuh"
#include "cuda/cholesky/square_copy.cuh"

namespace jaxlinalg::cuda::cholesky {

class OneTile {
  static constexpr int kRows = WarpRows::kRows;

 public:
  static constexpr int kMostThreads = kHalfTile / kRows * kWarp;

  static int warps(const Cholesky& problem) { return ceil_div(static_cast<int>(problem.n), kRows); }

  static std::size_t shared_bytes(const Cholesky& problem) {
    const int unused = kHalfTile - kRows * warps(problem);
    return sizeof(TileStorage) - unused * PermutedTile::kStride * sizeof(float);
  }

  JAXLINALG_INLINE explicit OneTile(const Task<Cholesky>& task)
      : task_(task),
        storage_(TileStorage::get()),
        rows_(warp_index()),
        n_(static_cast<int>(task.n)),
        top_(kRows * rows_.warp),
        count_(smaller(kRows, n_ - top_)),
        start_(std::int64_t{blockIdx.x} * (n_ * n_)) {}

  JAXLINALG_INLINE void run() {
    fetch(static_cast<const float*>(task_.buffers.a) + start_);
    const int own = top_ + rows_.lane % kRows;
    (rows_.lane < kRows ? storage_.row_scales : storage_.col_scales)[own] =
        row_scale(storage_.tile.valid_row(own)[own]);
    sync_block();
    rows_.read_scales();
    const int failed = DiagonalTile<NoLink>(n_, rows_, {}).factor();
    sync_warp();

    float* const factor = static_cast<float*>(task_.buffers.factor) + start_;
    for_each_square(n_, task_.upper != task_.column_major,
                    [&](const SquareCopy& square) { square.store(factor); });
    const int info = block_any(failed < n_) ? least_of_block(failed) + 1 : 0;
    if (task_.buffers.info && threadIdx.x == 0) task_.buffers.info[blockIdx.x] = info;
    if (info != 0 && !task_.partial)
      fill_window<kWarp>(factor + top_ * n_, n_, count_, n_, not_a_number<float>());
  }

 private:
  // In place of an Outbox: the tile is there from the start, and no job follows.
  struct NoLink {
    template <bool>
    JAXLINALG_INLINE NoLink target(unsigned) const {
      return {};
    }
    JAXLINALG_INLINE void store(auto...) const {}
    JAXLINALG_INLINE void await(int) const {}
    JAXLINALG_INLINE void finish(int) const {}
  };

  // Of the warp's rows, up to that column.
  template <class Visit>
  JAXLINALG_INLINE void for_each_square(int cols, bool upper, Visit visit) const {
#pragma unroll 1
    for (int left = 0; left < cols; left += kHalfStep) {
      visit(SquareCopy({n_, 0, 0, top_ + count_, cols, upper}, top_, left));
      sync_warp();
    }
  }

  JAXLINALG_INLINE void fetch(const float* a) const {
    const auto each = [&](auto visit) { for_each_square(top_ + count_, task_.upper, visit); };
    each([&](const SquareCopy& square) { square.fetch(a, task_.symmetrize); });
    if (task_.symmetrize) each([&](const SquareCopy& square) { square.symmetrize(a); });
    wait_for_copies();
    sync_warp();
  }

  // After a barrier.
  JAXLINALG_INLINE int least_of_block(int value) const {
    int& negated = storage_.row_scales[0].exponent;
    if (threadIdx.x == 0) negated = -kHalfTile;
    sync_block();
    atomic_max(&negated, -value);
    sync_block();
    return -negated;
  }

  const Task<Cholesky>& task_;
  TileStorage& storage_;
  WarpRows rows_;
  const int n_, top_, count_;
  const std::int64_t start_;
};

// A template, so that only float32's table compiles it.
template <class Work>
__global__ void __launch_bounds__(Work::kMostThreads, 2) cholesky_of_one_tile(Task<Cholesky> task) {
  await_earlier_kernels();
  Work(task).run();
}

template <class Work = OneTile>
constexpr Route<Cholesky> one_tile_route() {
  return {"one tile", kHalfTile, kHalfTile,
          [](const Task<Cholesky>& task, Stream stream) {
            const Grid grid{task.batch, Work::warps(task) * kWarp, Work::shared_bytes(task),
                            Start::kEarly};
            launch<cholesky_of_one_tile<Work>>(grid, stream, task);
          },
          Work::shared_bytes};
}

}  // namespace jaxlinalg::cuda::cholesky
