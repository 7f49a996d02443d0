// The workspace through which the blocks of the tiled Cholesky pass finished tiles to each other.
#pragma once

#include "cuda/common/scaling.cuh"
#include "cuda/gemm/slab.cuh"

namespace jaxlinalg::cuda {

// Rows of kTile entries in shared memory, as a layout of panels.cuh.
template <class T, int kTile>
struct TileRows {
  using Row = T[kTile + Pack<T>::kSize];
  Row* data;
  int rows;

  JAXLINALG_INLINE T* valid_row(int index) const { return data[index]; }
  JAXLINALG_INLINE T* row(int index) const { return data[smaller(index, rows - 1)]; }
};

// One matrix's part. A tile below the diagonal is kept as slabs, so fetching it is a flat, aligned
// copy, whatever n is.
template <class Arithmetic, int kTile>
struct TileStore {
  using T = typename Arithmetic::Scalar;
  static constexpr int kSlabsPerTile = kTile / Arithmetic::kDepth;

  using Slab = cuda::Slab<Arithmetic, kTile>;

  // What a solve needs of a diagonal tile.
  struct alignas(16) Diagonal {
    Real<T> inverses[kTile];
    typename TileRows<T, kTile>::Row rows[kTile];
  };

  char* base;
  int tiles;  // along a side

  __host__ __device__ static constexpr std::size_t header_bytes(int tiles) {
    return round_up((2 + tiles + tiles * kTile) * sizeof(int), 128);
  }

  __host__ __device__ static constexpr std::size_t slabs_before(int tile_row) {
    return std::size_t{kSlabsPerTile} * (tile_row * (tile_row - 1) / 2);
  }

  // The last diagonal tile has nothing below it.
  __host__ __device__ static constexpr std::size_t bytes(int tiles) {
    return header_bytes(tiles) + (tiles - 1) * sizeof(Diagonal) +
           slabs_before(tiles) * sizeof(Slab);
  }

  JAXLINALG_INLINE TileStore(void* workspace, std::int64_t matrix, int n)
      : base(static_cast<char*>(workspace) + matrix * bytes(ceil_div(n, kTile))),
        tiles(ceil_div(n, kTile)) {}

  // The first matrix's counts the jobs of the whole batch.
  JAXLINALG_INLINE int* next_job() const { return reinterpret_cast<int*>(base); }
  JAXLINALG_INLINE int* info() const { return next_job() + 1; }
  // For each band of rows, how many columns of tiles are finished.
  JAXLINALG_INLINE int* progress() const { return next_job() + 2; }
  // For each row, what a scaled arithmetic has multiplied it by.
  JAXLINALG_INLINE Scale<float>* scales() const {
    return reinterpret_cast<Scale<float>*>(progress() + tiles);
  }

  JAXLINALG_INLINE Diagonal* diagonal(int tile) const {
    return reinterpret_cast<Diagonal*>(base + header_bytes(tiles)) + tile;
  }

  JAXLINALG_INLINE Slab* slabs(int tile_row) const {
    return reinterpret_cast<Slab*>(diagonal(tiles - 1)) + slabs_before(tile_row);
  }
};

}  // namespace jaxlinalg::cuda
