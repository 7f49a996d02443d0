// The lower triangle of a Hermitian matrix, held in the registers and the shared memory of one
// thread block or of a cluster.
//
// A warp's tiles lie one below the other, so it keeps their strip's entries of the vectors, and its
// sums, from tile to tile. Tiles on the diagonal are whole, in memory too.
#pragma once

#include "cuda/common/lanes.cuh"
#include "cuda/common/matrices.cuh"
#include "cuda/eigh/tile_partition.cuh"

namespace jaxlinalg::cuda::eigh {

template <class T>
constexpr int kResidentTile = sizeof(T) == 4 ? 32 : 16;

// A warp has kHeld tiles in its registers, and any others in shared memory.
template <class T, int kWarps, int kHeld>
class ResidentTriangle {
 public:
  static constexpr int kTile = kResidentTile<T>, kPack = Pack<T>::kSize;

 private:
  // Lane 4r + c has kRows adjacent rows, and of each every fourth pack from the c-th.
  static constexpr int kRows = kTile / 8, kCols = kTile / 4, kPacks = kCols / kPack;

 public:
  using Image = Pack<T>[kRows][kPacks][kWarp];
  using Sums = T[kTile];

  // Shared memory holds the images, then the sums, then their slots.
  static constexpr std::size_t shared_bytes(TilePartition partition) {
    return images(partition) * sizeof(Image) + SumSlots::most(partition, kWarps) * sizeof(Sums) +
           partition.side * sizeof(SumSlots);
  }

  JAXLINALG_INLINE ResidentTriangle(TilePartition partition, int block, void* memory)
      : partition_(partition),
        warp_(warp_index()),
        begin_(block * kWarps * partition.each),
        first_(begin_ + warp_ * partition.each),
        count_(smaller(partition.each, partition.count() - first_)),
        first_strip_(partition.strip_of(first_)),
        images_(static_cast<Image*>(memory) + warp_ * larger(partition.each - kHeld, 0)),
        sums_(reinterpret_cast<Sums*>(static_cast<Image*>(memory) + images(partition))),
        slots_(reinterpret_cast<SumSlots*>(sums_ + SumSlots::most(partition, kWarps))) {}

  // A barrier must follow.
  JAXLINALG_INLINE void load(const T* a, int stride) {
    for_each_pack([&](Pack<T>& own, int row, int col, bool held) {
      const auto* const stored = reinterpret_cast<const Pack<T>*>(a + (row * stride + col));
      if (held) {
        own = load_uncached(stored);
      } else {
        copy_async(&own, stored);
      }
    });
    SumSlots::assign(slots_, partition_, begin_, kWarps);
    wait_for_copies();
  }

  JAXLINALG_INLINE void store(T* a, int stride, int first_col) {
    for_each_pack([&](const Pack<T>& own, int row, int col, bool) {
      if (col >= first_col) store_pack(a + (row * stride + col), own);
    });
  }

  // A -= v w^H + w v^H, from crossed vectors. Then multiplies by t, for `product`, and copies the
  // column `pivot` from the top of its diagonal tile on. A barrier must follow.
  JAXLINALG_INLINE void update_and_multiply(const T* v, const T* w, const T* t, unsigned pivot,
                                            T* column) {
    T v_across[kCols], w_across[kCols], t_across[kCols], col_sums[kCols];
    // A tile's sums are finished during the next one, which hides the wait for their shuffles.
    T row_sums[kRows] = {};
    int row_slot = 0, col_slot;
    const auto finish_rows = [&] {
      return lanes_sum<4 / kRows>(lanes_scatter_sums<4 / kRows>(row_sums));
    };
    const auto store_rows = [&](T sum) {
      if (lane() % (4 / kRows) == 0 && row_slot > 0) sums_[row_slot][lane() / (4 / kRows)] = sum;
    };
    const auto enter = [&](int strip) {
#pragma unroll
      for (int j = 0; j < kCols; ++j) col_sums[j] = T{};
      col_slot = slots_[strip].of_warp + warp_;
      load_packs<4>(v_across, v + strip * kTile + col(0));
      load_packs<4>(w_across, w + strip * kTile + col(0));
      load_packs<4>(t_across, t + strip * kTile + col(0));
    };
    const auto leave = [&](bool last) {
      if (last) store_rows(finish_rows());
      T sum = lanes_scatter_sums<kWarp / kCols>(col_sums);
      if constexpr (kCols == 4) sum = sum + shuffle_xor(sum, 4);
      if (kCols == 8 || (lane() & 4) == 0) sums_[col_slot][col(lane() / (kWarp / kCols))] = sum;
    };
    for_each_tile(enter, leave, [&](auto tile, bool, int down, int strip) {
      const int top = down * kTile + row(0);
      T v_down[kRows], w_down[kRows], t_down[kRows];
      load_packs(v_down, v + top);
      load_packs(w_down, w + top);
      load_packs(t_down, t + top);
      const int slot = slots_[down].of_tile + strip;
      const T last_sum = finish_rows();
#pragma unroll
      for (T& entry : t_down) entry = select(down == strip, T{}, entry);
#pragma unroll
      for (int i = 0; i < kRows; ++i) {
        row_sums[i] = T{};
#pragma unroll
        for (int p = 0; p < kPacks; ++p) {
          Pack<T> pack = tile(i, p);
#pragma unroll
          for (int e = 0; e < kPack; ++e) {
            const int j = p * kPack + e;
            T& entry = pack.at[e];
            const int r = crossed_place<T>(i), c = crossed_place<T>(j);
            entry = fma(-w_down[r], conj(v_across[c]), fma(-v_down[r], conj(w_across[c]), entry));
            row_sums[i] = fma(entry, t_across[j], row_sums[i]);
            col_sums[j] = fma(conj(entry), t_down[i], col_sums[j]);
          }
          tile(i, p) = pack;
        }
      }
      store_rows(last_sum);  // No load could pass it.
      row_slot = slot;
      if (__builtin_expect(strip == pivot / kTile, 0))
        copy_column(tile, pivot % kTile, column + top);
    });
  }

  // The block's part of A t, at a pack of entries.
  JAXLINALG_INLINE Pack<T> product(unsigned first) const {
    const SumSlots slots = slots_[first / kTile];
    return sum_packs(sums_[slots.begin] + first % kTile, kTile, slots.end - slots.begin);
  }

  // Whether the block sends this entry of a column. That of the diagonal tile sends those above it.
  JAXLINALG_INLINE bool holds(unsigned row, unsigned col) const {
    const int strip = col / kTile, below = larger<int>(row / kTile - strip, 0);
    return within(partition_.first_of(strip) + below - begin_, kWarps * partition_.each);
  }

 private:
  __host__ __device__ static constexpr int images(TilePartition partition) {
    return kWarps * larger(partition.each - kHeld, 0);
  }

  // Half the warps begin with shared memory, which evens out the load on it.
  JAXLINALG_INLINE bool held_first() const { return warp_ / 4 % 2 == 0; }

  JAXLINALG_INLINE static int lane() { return threadIdx.x % kWarp; }
  JAXLINALG_INLINE static int row(int i) { return lane() / 4 * kRows + i; }
  JAXLINALG_INLINE static int col(int j) {
    return (j / kPack * 4 + lane() % 4) * kPack + j % kPack;
  }

  template <class Tile>
  JAXLINALG_INLINE static void copy_column(Tile tile, unsigned index, T* target) {
#pragma unroll
    for (int p = 0; p < kPacks; ++p) {
      const int e = index - col(p * kPack);
      if (!within(e, kPack)) continue;
      T entries[kRows];
#pragma unroll
      for (int i = 0; i < kRows; ++i) entries[i] = entry_of(Pack<T>(tile(i, p)), e);
      store_packs(target, entries);
    }
    sync_warp();
  }

  // Calls visit(tile, whether it is held, row of tiles, strip) for a strip's tiles, between
  // enter(strip) and leave(whether it is the last).
  template <class Enter, class Leave, class Visit>
  JAXLINALG_INLINE void for_each_tile(Enter enter, Leave leave, Visit visit) {
    if (count_ <= 0) return;
    int strip = first_strip_, down = partition_.row_of(first_, strip);
    enter(strip);
    const auto step = [&](bool held, auto tile) {
      if (__builtin_expect(down == partition_.side, 0)) {
        leave(false);
        down = ++strip;
        enter(strip);
      }
      visit(tile, held, down++, strip);
    };
#pragma unroll 1
    for (int turn = 0; turn < 2; ++turn) {
      if ((turn == 0) == held_first()) {
#pragma unroll
        for (int slot = 0; slot < kHeld; ++slot) {
          if (slot >= count_) break;
          step(true, [&](int i, int p) -> Pack<T>& { return held_[slot][i][p]; });
        }
      } else {
#pragma unroll 1
        for (int slot = 0; slot < count_ - kHeld; ++slot) {
          step(false, [&](int i, int p) -> Pack<T>& { return images_[slot][i][p][lane()]; });
        }
      }
    }
    leave(true);
  }

  template <class Visit>
  JAXLINALG_INLINE void for_each_pack(Visit visit) {
    const auto nothing = [](int) {};
    for_each_tile(nothing, nothing, [&](auto tile, bool held, int down, int strip) {
#pragma unroll
      for (int i = 0; i < kRows; ++i) {
#pragma unroll
        for (int p = 0; p < kPacks; ++p)
          visit(tile(i, p), down * kTile + row(i), strip * kTile + col(p * kPack), held);
      }
    });
  }

  const TilePartition partition_;
  const int warp_, begin_;                 // the block's first tile
  const int first_, count_, first_strip_;  // of the warp's tiles
  Image* const images_;
  Sums* const sums_;
  SumSlots* const slots_;
  Pack<T> held_[kHeld][kRows][kPacks];
};

}  // namespace jaxlinalg::cuda::eigh
