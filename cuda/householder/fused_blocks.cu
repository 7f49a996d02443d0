#include "cuda/householder/fused_blocks.h"

#include "cuda/householder/block_packer.cuh"
#include "cuda/householder/fused_strip.cuh"

namespace jaxlinalg::cuda::householder {
namespace {

constexpr int kBlock = PackedTile::kCols;

// Those from `first` to before `end`.
FusedBlocks part_of(FusedBlocks q, int first, int end) {
  q.rows -= first;
  q.count = smaller(end, q.count) - first;
  q.vectors = q.vectors.from(first, first);
  q.tau = q.tau.from(0, first);
  return q;
}

template <StripColumns kColumns>
void multiply(const FusedBlocks& q, const TrailingColumns& c, std::int64_t cols, Stream stream) {
  using Work = FusedStrip<kColumns>;
  static_assert(sizeof(typename Work::Shared) + kSwizzleAlignment <= card_of(90).shared_bytes);
  const PackedBlocks packed = PackedBlocks::of(q);
  launch<pack_blocks<BlockPacker>>({q.batch * packed.blocks, BlockPacker::kThreads,
                                    sizeof(BlockPacker::Shared) + kSwizzleAlignment, Start::kEarly},
                                   stream, Packing{q, packed, kColumns != StripColumns::kPlain});
  const auto strips = static_cast<unsigned>(ceil_div(cols, Work::kCols));
  const unsigned count = Grid{q.batch * strips}.checked_blocks();
  launch<reflect_by_blocks<Work>>(
      {smaller<std::int64_t>(count, current_device().multiprocessors), Work::kThreads,
       sizeof(typename Work::Shared) + kSwizzleAlignment, Start::kEarly},
      stream, FusedProduct{packed, c, q.rows, static_cast<int>(cols), q.bound, strips, count});
}

}  // namespace

bool FusedBlocks::suit(std::int64_t cols) const {
  const Device& device = current_device();
  if (!device.has_wgmma || rows > kMostRows || cols > std::numeric_limits<int>::max() ||
      !PackedBlocks::of(part_of(*this, 0, kBlock)).fit())
    return false;
  const std::int64_t strips = batch * ceil_div(cols, FusedStrip<StripColumns::kPlain>::kCols);
  // Below this, the narrow strips of strips.h are done in about one turn of the card.
  if (3 * strips <= device.multiprocessors) return false;

  const auto& [packing, strip, products] = device.tuning->fused;
  const PackedBlocks packed = PackedBlocks::of(*this);
  const double blocks = packed.blocks, tiles = packed.tiles_before(packed.blocks);
  const double each = 1.0 / device.multiprocessors;
  const double to_pack =
      larger<double>(packing.fixed + packing.tile * packed.tiles,
                     batch * each * (packing.fixed * blocks + packing.tile * tiles));
  const double to_apply =
      ceil_div(strips, device.multiprocessors) * (strip.fixed * blocks + strip.tile * tiles);
  // The Gram matrix counts as half a strip, and the substitution as a tile and a half.
  const double by_products = products.fixed * blocks +
                             products.tile * (strips + 0.5 * batch) * each * (tiles + 1.5 * blocks);
  return to_pack + to_apply < by_products;
}

// As many blocks at a time as the memory holds.
void FusedBlocks::apply(Matrices<float> c, std::int64_t cols, Stream stream) const {
  for (int end = round_up(count, kBlock), first; end > 0; end = first) {
    first = end - kBlock;
    while (first > 0 && PackedBlocks::of(part_of(*this, first - kBlock, end)).fit())
      first -= kBlock;
    multiply<StripColumns::kPlain>(part_of(*this, first, end), {c.from(first, 0)}, cols, stream);
  }
}

void FusedBlocks::reduce(const TrailingColumns& c, std::int64_t cols, Stream stream) const {
  if (count != kBlock) throw Unsupported("trailing columns take one whole block at a time");
  (c.given.data ? multiply<StripColumns::kGiven> : multiply<StripColumns::kScaled>)(*this, c, cols,
                                                                                    stream);
}

}  // namespace jaxlinalg::cuda::householder
