// Chooses the grid of blocks that takes a batch through a reduction soonest, by the card's model.
#pragma once

#include "cuda/householder/grid_tile.cuh"

namespace jaxlinalg::cuda::householder {

// Launches are cut at multiples of this many steps, which suits the rounds of tagged.cuh.
constexpr int kGridSteps = 32;

// Whether several blocks share a matrix, and whether they meet in global memory or in a cluster.
enum class Sharing { kNone, kGrid, kCluster };

template <class Task>
struct GridArrangement {
  void (*launch)(const Grid&, Stream, Task) = nullptr;
  GridLayout layout{};
  Grid grid{};
  bool uses_slots = false;  // in global memory
  int most_steps = 0;
  std::int64_t turns = 0;
  std::int64_t cycles = std::numeric_limits<std::int64_t>::max();  // for a step, if there is a grid

  // Takes the place of the best so far if it is sooner. A pass over a tile costs `products` for
  // each entry, and a block receives `received` entries for it.
  template <class T, class Shape>
  void consider(decltype(launch) kernel, std::int64_t batch, Sharing how, int blocks,
                GridLayout tried, std::size_t vector_bytes, int products, int received,
                bool may_stream) {
    using Tile = GridTile<T, Shape>;
    const Device& device = current_device();
    const int groups = Tile::groups(tried.rows), beyond = larger(0, groups - Tile::kHeld);
    if (vector_bytes > device.shared_bytes || (beyond > 0 && !Tile::kExtends)) return;
    const bool in_cluster = how == Sharing::kCluster;
    if (blocks > smaller(in_cluster ? device.largest_cluster : device.coresident_blocks(),
                         device.multiprocessors))
      return;
    tried.cached =
        smaller<int>(beyond, (device.shared_bytes - vector_bytes) / sizeof(typename Tile::Image));
    const int streamed = beyond - tried.cached;
    if (streamed > 0 && !may_stream) return;

    const auto& model = device.tuning->grid;
    constexpr int kProductsPerCycle = 110;
    constexpr int kEntries = Tile::kSpan * Shape::kCols, kBytes = kEntries * sizeof(T);
    const int group = kEntries * products * (RealScalar<T> ? 1 : 4) / kProductsPerCycle *
                      (Limits<Real<T>>::kSingle ? 1 : device.float64_slowdown);
    const int pass = (groups - beyond) * group +
                     tried.cached * larger(group, 2 * kBytes / model.cached_bytes) +
                     streamed * larger<int>(group, 2 * kBytes / model.streamed_bytes);
    const int sharing =
        blocks > 1 ? 1 : places_before(ceil_div(batch, device.multiprocessors), 0, Shape::kBlocks);
    const int at_once =
        in_cluster ? device.clusters(blocks) : device.multiprocessors / blocks * sharing;
    const std::int64_t needed = ceil_div(batch, at_once);
    const std::int64_t total =
        needed * (sharing * pass + model.fixed +
                  (blocks > 1 ? (in_cluster ? model.cluster_exchange : model.exchange) +
                                    received * int{sizeof(T)} / model.received_bytes
                              : 0));
    if (total >= cycles) return;

    const std::int64_t launched = how == Sharing::kGrid && device.cooperative_launches
                                      ? smaller<std::int64_t>(batch, at_once)
                                      : batch;
    launch = kernel;
    layout = tried;
    uses_slots = how == Sharing::kGrid;
    grid = Grid{launched * blocks, Shape::kThreads,
                vector_bytes + tried.cached * sizeof(typename Tile::Image), Start::kEarly,
                in_cluster ? blocks : 1}
               .coresident(in_cluster ? 1 : blocks, device);
    // A finished row takes its reflector, so it may not be one that passes still write.
    most_steps = streamed > 0 ? Shape::kHeldRows : std::numeric_limits<int>::max();
    turns = needed;
    cycles = total;
  }

  // As many steps as pass before a launch that cuts the rest afresh would have paid for itself.
  // cycles_at(size) is for the best way to take a step, and `last` the size at which to stop.
  template <class Cycles>
  int steps(int size, int last, Cycles cycles_at) const {
    std::int64_t regret = 0;
    int steps = kGridSteps;
    for (; size - steps > last && steps < most_steps; steps += kGridSteps) {
      regret += (cycles - smaller(cycles_at(size - steps), cycles)) * kGridSteps;
      if (regret > turns * current_device().tuning->grid.launch) break;
    }
    return steps;
  }
};

}  // namespace jaxlinalg::cuda::householder
