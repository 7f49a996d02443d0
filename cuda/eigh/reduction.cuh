// Householder reduction of large Hermitian matrices to real tridiagonal ones: panel by panel in
// memory, until the rest fits on chip.
#pragma once

#include <algorithm>
#include <utility>

#include "cuda/common/clear.cuh"
#include "cuda/eigh/cyclic_reduction.cuh"
#include "cuda/eigh/grid_reduction.cuh"
#include "cuda/eigh/reduction_panel.cuh"
#include "cuda/eigh/resident_reduction.cuh"
#include "cuda/eigh/square_reduction.cuh"
#include "cuda/gemm/product.cuh"

namespace jaxlinalg::cuda::eigh {

template <class T>
class Reduction {
  using Panel = ReductionPanel<T>;
  using Image = typename HermitianTile<T>::Image;
  // As many tiles in registers as leave room for the vectors.
  static constexpr int kHeld = sizeof(T) == 4 ? 5 : sizeof(T) == 8 ? 8 : 3;
  using Resident = ResidentArrangement<T, 8, kHeld>;

 public:
  static constexpr int kBand = 1;  // subdiagonals that its reflectors leave

  // The lower triangle, zero up to whole tiles. The tiles above are scratch. It ends up with
  // reflector k below entry k + 1 of column k. Its entries must be small enough for t^H A t to be
  // finite.
  Matrices<T> a;
  Matrices<T> tau;
  Matrices<Real<T>> diagonal, off_diagonal;

  Reduction(std::int64_t batch, int n, BumpAllocator& allocator) : batch_(batch), n_(n) {
    const int tiles = ceil_div(n, kHermitianTile), padded = tiles * kHermitianTile;
    a = allocator.take<T>(padded, padded);
    tau = allocator.take<T>(1, n);
    diagonal = allocator.take<Real<T>>(1, n);
    off_diagonal = allocator.take<Real<T>>(1, n);
    // The grids' slots lie over the panels' arrays, which are longer.
    slots_ = BumpAllocator(allocator).take<T>(2, GridReduction<T>::slot_room(n));
    left_ = allocator.take<T>(n, Panel::kPairs);
    right_ = allocator.take<T>(n, Panel::kPairs);
    block_sums_ = allocator.take<T>(most_blocks(tiles), kWarp);
    rows_ = allocator.take<T>(padded, Panel::kRowSize);
    tail_ = allocator.take<T>(1, padded + kWarp);
    partials_ = allocator.take<T>(tiles + 1, padded);
  }

  // `arrivals` is a counter for each matrix, zero at first. Whole tiles before column `first` may
  // have been reduced already.
  void run(Matrices<int> arrivals, Stream stream, int first = 0) const {
    int k = first;
    while (n_ - k > kLargestSquare && cycles_on_chip(n_ - k) > panel_cycles(n_ - k))
      k += kHermitianTile;
    reduce_panels(first, k, arrivals, stream);
    k = reduce_on_chip(k, stream);

    if constexpr (sizeof(T) == 4) {
      reduce_squares<SquareShape<kLargestSquare, 16, 256, 1>, SquareShape<128, 16, 256, 2>,
                     SquareShape<64, 8, 128, 5>>(k, false, stream);
    } else {
      reduce_squares<SquareShape<kLargestSquare, 16, 256, 1>,
                     SquareShape<64, 16, 256, sizeof(T) == 8 ? 3 : 2>>(k, false, stream);
    }
  }

  Remainder<T> remainder(int k, int steps) const {
    return Remainder<T>{n_, 0, a, tau, diagonal, off_diagonal}.from(k, steps);
  }

 private:
  // A thread then holds up to 144 words of it.
  static constexpr int kLargestSquare = sizeof(T) == 4 ? 192 : sizeof(T) == 8 ? 128 : 96;

  int steps_to(int size, int k, int multiple = kHermitianTile) const {
    return round_up(larger(n_ - k - size, 0), multiple);
  }

  std::int64_t cycles_on_chip(int size) const {
    return std::min({Resident(batch_, size, current_device()).cycles,
                     arrange_grid<T>(batch_, size).cycles,
                     cyclic_cycles<T>(batch_, size, current_device())});
  }

  // From column `k` until a square takes the rest. Each launch partitions what is left afresh.
  int reduce_on_chip(int k, Stream stream) const {
    bool cleared = false, completed = false;
    for (int steps; n_ - k > kLargestSquare; k += steps) {
      const int size = n_ - k;
      const Resident resident(batch_, size, current_device());
      const auto spread = arrange_grid<T>(batch_, size);
      if (cyclic_cycles<T>(batch_, size, current_device()) <
          smaller(spread.cycles, resident.cycles)) {
        steps = steps_to(kLargestSquare, k);
        launch_cyclic(batch_, remainder(k, steps), stream);
      } else if (spread.cycles < resident.cycles) {
        if (!std::exchange(cleared, true)) clear(batch_, slots_, stream);
        steps = spread.steps(size, kLargestSquare, [&](int left) { return cycles_on_chip(left); });
        spread.launch(spread.grid, stream, {remainder(k, steps), batch_, spread.layout, slots_});
        completed = false;
      } else {
        if (!std::exchange(completed, true))
          elementwise(batch_, a.stride - k, kWarp, CompleteDiagonalTiles<T>{a.from(k, k)}, stream);
        steps = smaller(2 * kHermitianTile, steps_to(kLargestSquare, k));
        resident.reduce(batch_, remainder(k, steps), stream);
      }
    }
    return k;
  }

  // Each shape reduces the matrix until it fits the next.
  template <class Shape, class... Smaller>
  void reduce_squares(int k, bool whole, Stream stream) const {
    int steps = n_ - k - 1;
    if constexpr (sizeof...(Smaller) > 0)
      steps = steps_to(std::max({Smaller::kSize...}), k, Pack<T>::kSize);
    if (steps > 0) launch_square<T, Shape>(batch_, {remainder(k, steps), whole}, stream);
    if constexpr (sizeof...(Smaller) > 0)
      reduce_squares<Smaller...>(k + steps, whole || steps > 0, stream);
  }

  // A column of the whole batch by panels.
  std::int64_t panel_cycles(int size) const {
    const auto bytes = static_cast<std::int64_t>(batch_ * size * size * sizeof(T) / 2);
    const auto& model = current_device().tuning->eigh.panel;
    return model.fixed + bytes / model.cached_bytes_per_cycle +
           larger<std::int64_t>(0, bytes - model.cache_bytes) / model.uncached_bytes_per_cycle;
  }

  void reduce_panels(int first, int end, Matrices<int> arrivals, Stream stream) const {
    int earlier_arrivals = 0;
    for (int k = first; k < end; k += kReductionPanel) {
      const int corner = k / kHermitianTile * kHermitianTile;
      Panel panel{n_ - corner,
                  k - corner,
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
      if (panel.blocks > 1) earlier_arrivals += 2 * kReductionPanel * panel.blocks;

      const int next = k + kReductionPanel, rest = n_ - next;
      gemm::multiply(gemm::Product<T>{batch_,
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

  // Each with a tile for every warp.
  static int most_blocks(int tiles) {
    return smaller(ceil_div(tiles * (tiles + 1) / 2, kReductionWarps<T>), 256);
  }

  // Decides how many blocks share a matrix, and what they keep in shared memory.
  Grid arrange(Panel& panel) const {
    const Device& device = current_device();
    const int tiles = ceil_div(panel.size, kHermitianTile), padded = tiles * kHermitianTile;
    const int triangle = tiles * (tiles + 1) / 2;

    const auto spare = static_cast<int>(device.multiprocessors / batch_);
    if (triangle * sizeof(Image) > device.tuning->eigh.shared_panel_bytes)
      panel.blocks = larger(1, std::min({spare, most_blocks(tiles), device.coresident_blocks()}));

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
    return Grid{batch_ * panel.blocks, warps * kWarp, bytes, Start::kEarly}.coresident(panel.blocks,
                                                                                       device);
  }

  std::int64_t batch_;
  int n_;
  Matrices<T> left_, right_, block_sums_, rows_, tail_, partials_, slots_;
};

}  // namespace jaxlinalg::cuda::eigh
