#include "cuda/eigh/half_panels.h"

#include "cuda/eigh/half_panel.cuh"
#include "cuda/eigh/half_update.cuh"

namespace jaxlinalg::cuda::eigh {
namespace {

// The size of cluster that takes a batch soonest, by the card's model, or no blocks if none fits.
// One block is no cluster, and cannot use st.async.
HalfLayout arrange(std::int64_t batch, int size) {
  const Device& device = current_device();
  HalfLayout layout{};
  const auto& model = device.tuning->eigh.half;
  std::int64_t cycles = std::numeric_limits<std::int64_t>::max();
  for (int blocks = 2; blocks <= device.largest_cluster; ++blocks) {
    HalfLayout tried{blocks};
    TilePartition& tiles = tried.partition = {ceil_div(size, HalfTile::kSide)};
    tried.owners = ceil_div(tried.padded(), blocks * HalfLayout::kOwnedRows);
    if (tried.owners > tried.multipliers()) continue;
    tried.owning_blocks = ceil_div(tried.padded(), tried.slice());
    tiles.each = ceil_div(tiles.count(), blocks * tried.multipliers());
    const int spare =
        static_cast<int>(device.shared_bytes) - static_cast<int>(HalfReducer::shared_bytes(tried));
    const int room = spare / (tried.multipliers() * int{sizeof(HalfTile)});
    const int rest = larger(0, tiles.each - HalfTriangle::kHeld);
    if (room < HalfTriangle::kRing) continue;
    tried.ring = rest > room ? HalfTriangle::kRing : 0;
    tried.cached = smaller(rest, room - tried.ring);

    const int streamed = rest - tried.cached;
    const int column = model.fixed + model.per_block * blocks +
                       tried.multipliers() *
                           ((tiles.each - streamed) * model.tile + streamed * model.streamed_tile);
    const std::int64_t total = ceil_div(batch, device.clusters(blocks)) * column;
    if (total >= cycles) continue;
    layout = tried;
    cycles = total;
  }
  return layout;
}

}  // namespace

bool HalfPanels::fit(int size) { return arrange(1, size).blocks > 0; }

HalfPanels::HalfPanels(std::int64_t batch, int n, BumpAllocator& allocator) : batch_(batch) {
  const TilePartition tiles{ceil_div(n, HalfTile::kSide)};
  scratch_.image = allocator.take<Halves>(tiles.count(), sizeof(HalfTile) / sizeof(Halves));
  scratch_.columns = allocator.take<float>(kWidth + 2, tiles.side * HalfTile::kSide);
  scratch_.operands = allocator.take<unsigned>(2 * kWidth, tiles.side * HalfTile::kSide);
}

void HalfPanels::reduce(const Remainder<float>& rest, Stream stream) const {
  for (int k = 0;; k += kWidth) {
    const Remainder<float> now = rest.from(k, kWidth);
    launch_half_update(
        batch_, {ceil_div(now.size, HalfTile::kSide), now.a, scratch_, k > 0, k < rest.steps},
        stream);
    if (k == rest.steps) return;
    const HalfLayout layout = arrange(batch_, now.size);
    launch<reduce_half_panel>({batch_ * layout.blocks, HalfReducer::kThreads,
                               HalfReducer::shared_bytes(layout), Start::kEarly, layout.blocks},
                              stream, HalfPanel{now, scratch_, layout});
  }
}

}  // namespace jaxlinalg::cuda::eigh
