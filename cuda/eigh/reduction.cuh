// Householder reduction of large Hermitian matrices to real tridiagonal ones, panel by panel.
#pragma once

#include "cuda/eigh/reduction_panel.cuh"
#include "cuda/gemm/product.cuh"

namespace jaxlinalg::cuda {

template <class T>
class Reduction {
  using Panel = ReductionPanel<T>;
  using Image = typename HermitianTile<T>::Image;

 public:
  // The lower triangle, zero up to whole tiles. It ends up with reflector k below entry k + 1 of
  // column k. Its entries must be small enough for t^H A t to be finite.
  Matrices<T> a;
  Matrices<T> tau;
  Matrices<Real<T>> diagonal, off_diagonal;

  Reduction(std::int64_t batch, int n, Carver& carver) : batch_(batch), n_(n) {
    const int tiles = ceil_div(n, kHermitianTile), padded = tiles * kHermitianTile;
    a = carver.take<T>(padded, padded);
    tau = carver.take<T>(1, n);
    diagonal = carver.take<Real<T>>(1, n);
    off_diagonal = carver.take<Real<T>>(1, n);
    left_ = carver.take<T>(n, Panel::kPairs);
    right_ = carver.take<T>(n, Panel::kPairs);
    block_sums_ = carver.take<T>(most_blocks(tiles), kWarp);
    rows_ = carver.take<T>(padded, Panel::kRowSize);
    tail_ = carver.take<T>(1, padded + kWarp);
    partials_ = carver.take<T>(tiles + 1, padded);
  }

  // `arrivals` is a counter for each matrix, zero at first.
  void run(Matrices<int> arrivals, Stream stream) const {
    int earlier_arrivals = 0;
    for (int k = 0; k < n_ - 1; k += kReductionPanel) {
      const int corner = k / kHermitianTile * kHermitianTile;
      Panel panel{n_ - corner,
                  k - corner,
                  smaller(kReductionPanel, n_ - 1 - k),
                  a.from(corner, corner),
                  tau.from(0, corner),
                  diagonal.from(0, corner),
                  off_diagonal.from(0, corner),
                  left_,
                  right_,
                  1,
                  arrivals,
                  earlier_arrivals,
                  block_sums_,
                  {rows_},
                  {tail_},
                  {partials_}};
      const Grid grid = arrange(panel);
      launch<reduce_panel<T>>(grid, stream, panel);
      if (panel.blocks > 1) earlier_arrivals += 2 * panel.steps * panel.blocks;

      const int next = k + kReductionPanel, rest = n_ - next;
      if (rest < 2) break;
      multiply(Product<T>{batch_,
                          rest,
                          rest,
                          Panel::kPairs,
                          {left_.from(next - corner, 0)},
                          {right_.from(next - corner, 0), true},
                          a.from(next, next),
                          -1,
                          true,
                          Triangle::kLower},
               stream);
    }
  }

 private:
  // Each with a tile for every warp.
  static int most_blocks(int tiles) {
    return smaller(ceil_div(tiles * (tiles + 1) / 2, kReductionWarps<T>), 256);
  }

  // Decides how many blocks share a matrix, and what they keep in shared memory.
  Grid arrange(Panel& panel) const {
    const Device& device = current_device();
    const int tiles = ceil_div(panel.size, kHermitianTile), padded = tiles * kHermitianTile;
    const int triangle = tiles * (tiles + 1) / 2;

    // The barriers between blocks cost as much as one block takes to read this.
    constexpr std::size_t kWorthSharing = 400 << 10;
    const auto spare = static_cast<int>(device.multiprocessors / batch_);
    if (triangle * sizeof(Image) > kWorthSharing)
      panel.blocks = larger(1, smaller(spare, most_blocks(tiles)));

    std::size_t bytes = sizeof(typename PanelReducer<T>::Shared);
    const auto place = [&](Placed<T>& array, std::size_t elements) {
      if (bytes + elements * sizeof(T) > device.shared_bytes) return;
      array.shared_offset = static_cast<int>(bytes);
      bytes += elements * sizeof(T);
    };
    if (panel.blocks == 1) place(panel.tail, padded + kWarp);
    place(panel.rows, ceil_div(tiles, panel.blocks) * kWarp * Panel::kRowSize);
    if (panel.blocks == 1) place(panel.partials, (tiles + 1) * padded);
    panel.cache_offset = static_cast<int>(bytes);
    panel.cached_tiles = smaller<int>(ceil_div(triangle, panel.blocks),
                                      (device.shared_bytes - bytes) / sizeof(Image));
    bytes += panel.cached_tiles * sizeof(Image);

    // In a large batch, blocks that leave room for others hide each other's waits.
    const auto neighbours = spare == 0 ? static_cast<int>(device.shared_bytes / (bytes + 1024)) : 1;
    const int warps = smaller(triangle, kReductionWarps<T> / smaller(larger(neighbours, 1), 4));
    return {batch_ * panel.blocks, warps * kWarp, bytes, panel.blocks > 1};
  }

  std::int64_t batch_;
  int n_;
  Matrices<T> left_, right_, block_sums_, rows_, tail_, partials_;
};

}  // namespace jaxlinalg::cuda
