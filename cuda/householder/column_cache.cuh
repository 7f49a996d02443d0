// A warp's 16 columns of C, of which four tiles of 64 rows are in shared memory at a time.
//
// Lane 4g + t has columns 2g and 2g + 1, as the rows g and g + 8 of wgmma's operands and sums.
#pragma once

#include "cuda/householder/packed_blocks.cuh"

namespace jaxlinalg::cuda::householder {

class ColumnCache {
  static constexpr int kRows = PackedTile::kRows;
  using Pair = Vector<float, 2>;

 public:
  static constexpr int kCols = 16, kSlots = 4;
  using Slots = Pack<float>[kSlots][kRows * kCols / 4];
  using Group = float[4];  // eight rows, in the layout of wgmma's sums

  template <class Entry>
  struct Columns {
    Entry* corner;
    std::int64_t stride;

    JAXLINALG_INLINE bool are_aligned() const {
      return reinterpret_cast<std::uintptr_t>(corner) % 16 == 0 && stride % 4 == 0;
    }
  };

  // There are `cols` columns, which may be more than the warp's, or none. Unless they are written
  // where they are read, no tile may be fetched after it was written.
  JAXLINALG_INLINE ColumnCache(Slots& slots, Columns<const float> source, Columns<float> target,
                               int rows, int cols)
      : slots_(reinterpret_cast<char*>(slots)),
        source_(source),
        target_(target),
        rows_(rows),
        cols_(cols),
        reads_packs_(source.are_aligned() && cols >= kCols),
        writes_packs_(target.are_aligned() && cols >= kCols) {}

  // Starts to bring a tile, in place of the one that has its slot. Rows beyond the last are zero.
  JAXLINALG_INLINE void fetch(int tile) const {
    const auto copy = [](auto* shared, const auto* global, bool exists) {
      copy_async_padded(shared, global, exists ? sizeof *shared : 0);
    };
    sync_warp();
    reads_packs_ ? for_each<const Pack<float>>(source_, tile, copy)
                 : for_each<const float>(source_, tile, copy);
  }

  // Each step of the caller's ends with this. A tile may be read from the third step after the one
  // that fetched it.
  JAXLINALG_INLINE static void end_step() { commit_copy_group(); }

  JAXLINALG_INLINE static void begin_step() {
    wait_for_copy_groups<kSlots - 2>();
    sync_warp();
  }

  JAXLINALG_INLINE void read(Group& x, int tile, int top) const {
#pragma unroll
    for (int e = 0; e < 2; ++e) {
      const Pair pair = own(tile, top, e);
      x[e] = pair.at[0], x[e + 2] = pair.at[1];
    }
  }

  // To global memory, and to the slot too if the tile `stays` there.
  JAXLINALG_INLINE void write(const Group (&x)[kRows / 8], int tile, bool stays) const {
    const auto pair = [&](int i) { return Pair{x[i / 2][i % 2], x[i / 2][i % 2 + 2]}; };
    if (stays || !writes_packs_) {
#pragma unroll
      for (int i = 0; i < kRows / 4; ++i) own(tile, i / 2 * 8, i % 2) = pair(i);
    }
    if (!writes_packs_) return write_by_entries(tile);
    const int top = tile * kRows + lane() % 4 * 2;
    const std::int64_t stride = target_.stride;
    Pair* target = reinterpret_cast<Pair*>(target_.corner + top * stride) + lane() / 4;
    const auto store = [&](int rows) {
#pragma unroll
      for (int i = 0; i < kRows / 4; i += 2, target += 4 * stride) {
        if (4 * i < rows) target[0] = pair(i);
        if (4 * i + 1 < rows) target[stride >> 1] = pair(i + 1);
      }
    };
    (tile + 1) * kRows <= rows_ ? store(kRows) : store(rows_ - top);
  }

 private:
  JAXLINALG_INLINE static int lane() { return threadIdx.x % kWarp; }

  // Two rows make a line of 128 bytes. The four lines that lanes read together are swizzled.
  JAXLINALG_INLINE char* at(unsigned tile, unsigned row, int col) const {
    return slots_ + tile % kSlots * (sizeof(Slots) / kSlots) +
           ((row * kCols + col) * sizeof(float) ^ row / 2 % 4 * 32);
  }

  JAXLINALG_INLINE Pair& own(int tile, int top, int e) const {
    return *reinterpret_cast<Pair*>(at(tile, lane() % 4 * 2 + e, lane() / 4 * 2) +
                                    top * kCols * sizeof(float));
  }

  // Calls visit(in the slot, in C, whether C has it) for the lane's units of a tile.
  template <class Unit, class Entry, class Visit>
  JAXLINALG_INLINE void for_each(Columns<Entry> c, int tile, Visit visit) const {
    constexpr int kSize = sizeof(Unit) / sizeof(float), kAcross = kCols / kSize;
    const int col = lane() % kAcross * kSize, rows = col < cols_ ? rows_ - tile * kRows : 0;
#pragma unroll 1
    for (int turn = 0; turn < kAcross / 4; ++turn) {
      const int row = (turn * kWarp + lane()) / kAcross;
      Entry* global = c.corner + (tile * kRows + row) * c.stride + col;
      char* const shared = at(tile, row, col);
#pragma unroll
      for (int i = 0; i < kRows; i += 8, global += 8 * c.stride) {
        visit(reinterpret_cast<std::remove_const_t<Unit>*>(shared + i * kCols * sizeof(float)),
              reinterpret_cast<Unit*>(global), i < rows - row);
      }
    }
  }

  JAXLINALG_INLINE void write_by_entries(int tile) const {
    sync_warp();
    for_each<float>(target_, tile, [](const float* shared, float* global, bool exists) {
      const float entry = *shared;
      if (exists) *global = entry;
    });
  }

  char* const slots_;
  const Columns<const float> source_;
  const Columns<float> target_;
  const int rows_, cols_;
  const bool reads_packs_, writes_packs_;
};

}  // namespace jaxlinalg::cuda::householder
