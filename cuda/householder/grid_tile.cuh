// One block's tile of a matrix that is spread over a grid of blocks, for the two-sided reductions.
//
// The threads form a square of 16 x 16, and take the tile's packs of rows and of columns in turn. A
// *group* is a pack of rows for each thread. The first groups are held in registers, the next are
// cached in shared memory, and any others stay in global memory. Packs on chip are crossed.
#pragma once

#include "cuda/common/matrices.cuh"
#include "cuda/common/tagged.cuh"

namespace jaxlinalg::cuda::householder {

// The most columns of a tile, its rows in registers, whether it may have more, and the blocks that
// fit on a multiprocessor.
template <int kCols_, int kHeldRows_, bool kExtends_ = (kHeldRows_ < kCols_), int kBlocks_ = 1>
struct GridShape {
  static constexpr int kCols = kCols_, kHeldRows = kHeldRows_, kBlocks = kBlocks_;
  static constexpr bool kExtends = kExtends_;
  static constexpr int kLanes = 16, kThreads = kLanes * kLanes;
};

// How a grid cuts a matrix. The sides are whole packs.
struct GridLayout {
  int down, across;  // blocks
  int rows, cols;    // of a tile
  int cached;        // groups
};

// A kHermitian tile lies on or above the diagonal, and memory has its adjoint in the lower
// triangle.
template <class T, class Shape, bool kHermitian = false>
class GridTile {
 public:
  static constexpr int kLanes = Shape::kLanes, kThreads = Shape::kThreads, kCols = Shape::kCols;
  static constexpr int kPack = Pack<T>::kSize, kSpan = kLanes * kPack;
  static constexpr int kPacks = kCols / kSpan, kHeld = Shape::kHeldRows / kSpan;
  static constexpr bool kExtends = Shape::kExtends;
  static_assert(kCols % kSpan == 0 && Shape::kHeldRows % kSpan == 0 && kCols <= kThreads);

  using Row = Pack<T>[kPacks];  // a thread's part
  using Square = Pack<T>[kPack];
  using Image = Pack<T>[kPack][kPacks][kThreads];

  __host__ __device__ static constexpr int groups(int rows) { return ceil_div(rows, kSpan); }

  // The tile has this corner in a matrix of `size`, which is zero from there to whole packs.
  JAXLINALG_INLINE GridTile(Matrices<T> a, std::int64_t matrix, int size, GridLayout layout,
                            int top, int left, void* images)
      : corner_(kHermitian ? &a(matrix, left, top) : &a(matrix, top, left)),
        one_(size > 0),
        above_(left - top),
        stride_(static_cast<int>(a.stride)),
        rows_(smaller(layout.rows, size - top)),
        cols_(smaller(layout.cols, size - left)),
        groups_(groups(layout.rows)),
        cached_(layout.cached),
        images_(static_cast<Image*>(images)) {}

  JAXLINALG_INLINE static int lane() { return threadIdx.x % kLanes; }
  JAXLINALG_INLINE static int line() { return threadIdx.x / kLanes; }
  JAXLINALG_INLINE static int col(int pack) { return pack * kSpan + lane() * kPack; }
  JAXLINALG_INLINE static int top(int group) { return group * kSpan + line() * kPack; }

  // Calls visit(p, e) for each entry of a Row.
  template <class Visit>
  JAXLINALG_INLINE static void for_each_entry(Visit visit) {
#pragma unroll
    for (int j = 0; j < kPacks * kPack; ++j) visit(j / kPack, j % kPack);
  }

  // The thread's entries of a vector along the columns, in shared memory.
  JAXLINALG_INLINE static void load_row(Row& row, const T* vector) {
#pragma unroll
    for (int p = 0; p < kPacks; ++p) row[p] = load_pack(vector + col(p));
  }

  JAXLINALG_INLINE void load() {
    for_each_square([&](int row, int col, auto pack) {
      const bool mirrored = kHermitian && above_ + col > row;
      const int i = mirrored ? col : row, j = mirrored ? row : col;
      Pack<T> stored[kPack] = {};
#pragma unroll
      for (int s = 0; s < kPack; ++s) {
        if (i + s < (mirrored ? cols_ : rows_) && j < (mirrored ? rows_ : cols_))
          stored[s] = load_uncached(address(i + s, j));
      }
#pragma unroll
      for (int s = 0; s < kPack; ++s) {
        Pack<T> entries;
#pragma unroll
        for (int e = 0; e < kPack; ++e) {
          const bool upper = kHermitian && above_ + col + e > row + s;
          entries.at[e] = select(upper, conj(stored[e].at[s]), stored[s].at[e]);
        }
        pack(s) = crossed_copy(entries);
      }
    });
  }

  // From this row and column of the tile on.
  JAXLINALG_INLINE void store(int first_row, int first_col) {
    for_each_square([&](int row, int col, auto pack) {
      if (row < first_row || col < first_col || row >= rows_ || col >= cols_) return;
      Pack<T> square[kPack];
#pragma unroll
      for (int s = 0; s < kPack; ++s) square[s] = crossed_copy(pack(s));
#pragma unroll
      for (int s = 0; s < kPack; ++s) {
        if constexpr (kHermitian) {
          Pack<T> column;
#pragma unroll
          for (int e = 0; e < kPack; ++e) column.at[e] = conj(square[e].at[s]);
          if (col + s < cols_) *address(col + s, row) = column;
        } else {
          if (row + s < rows_) *address(row + s, col) = square[s];
        }
      }
    });
  }

  // Calls visit(top, rows) for each group. rows(update) calls update(s, row) for the thread's part
  // of row `top` + s, which it may change.
  template <bool kStreams, class Visit>
  JAXLINALG_INLINE void for_each_group(Visit visit) {
    static_assert(!(kHermitian && kStreams));
#pragma unroll
    for (int g = 0; g < kHeld; ++g) {
      if (g > 0 && 2 * g >= kHeld && g >= groups_) break;
      visit(top(g), [&](auto update) {
        through_registers<true>(
            update, [&](int s, int p) { return held_[g][p][s]; },
            [&](int s, int p, Pack<T> pack) { held_[g][p][s] = pack; });
      });
    }
    if constexpr (kExtends) {
#pragma unroll 1
      for (int g = 0; g < cached_; ++g) {
        visit(top(kHeld + g), [&](auto update) {
          through_registers<true>(
              update, [&](int s, int p) { return images_[g][s][p][threadIdx.x]; },
              [&](int s, int p, Pack<T> pack) { images_[g][s][p][threadIdx.x] = pack; });
        });
      }
    }
    if constexpr (kExtends && kStreams) {
#pragma unroll 1
      for (int g = kHeld + cached_; g < groups_; ++g) {
        const auto present = [&](int s, int p) { return top(g) + s < rows_ && col(p) < cols_; };
        visit(top(g), [&](auto update) {
          through_registers<false>(
              update,
              [&](int s, int p) {
                return present(s, p) ? load_uncached(address(top(g) + s, col(p))) : Pack<T>{};
              },
              [&](int s, int p, Pack<T> pack) {
                if (present(s, p)) *address(top(g) + s, col(p)) = pack;
              });
        });
      }
    }
  }

  // What the registers hold of the pack of rows in which the pivot lies, or of its column.
  union alignas(16) Offered {
    T rows[kPack][kCols];
    T column[Shape::kHeldRows];
  };

  JAXLINALG_INLINE void offer_row(unsigned row, Offered& offered) const {
    const bool holds = row / kPack % kLanes == line() && row < Shape::kHeldRows;
    const unsigned chosen = holds ? 1u << row / kSpan : 0;
#pragma unroll
    for (int g = 0; g < kHeld; ++g) {
      if ((chosen >> g & 1) == 0) continue;  // A comparison would become an index at run time.
#pragma unroll
      for (int i = 0; i < kPack * kPacks; ++i)
        store_pack(offered.rows[i / kPacks] + col(i % kPacks), held_[g][i % kPacks][i / kPacks]);
    }
  }

  JAXLINALG_INLINE void offer_column(unsigned index, Offered& offered) const {
#pragma unroll
    for (int p = 0; p < kPacks; ++p) {
      const int e = index - col(p);
      if (!within(e, kPack)) continue;
#pragma unroll
      for (int g = 0; g < kHeld; ++g) {
        Pack<T> entries;
#pragma unroll
        for (int s = 0; s < kPack; ++s) entries.at[s] = entry_of(crossed<T>(held_[g][p][s]), e);
        store_pack(offered.column + top(g), entries);
      }
    }
  }

  // An entry of the row (kOfRow) or the column that was offered before the last barrier.
  template <bool kOfRow>
  JAXLINALG_INLINE T entry(unsigned row, unsigned col, const Offered& offered) const {
    if (!kExtends || row < Shape::kHeldRows)
      return kOfRow ? offered.rows[row % kPack][crossed_place<T>(col)] : offered.column[row];
    const int g = row / kSpan - kHeld;
    if (g >= cached_) return row < rows_ && col < cols_ ? corner_[row * stride_ + col] : T{};
    const int thread = row / kPack % kLanes * kLanes + col / kPack % kLanes;
    return images_[g][row % kPack][col / kSpan][thread].at[crossed_place<T>(col % kPack)];
  }

  // The sums of kWidth adjacent numbers that 16 threads have left, `stride` apart.
  template <int kWidth, class V>
  JAXLINALG_INLINE static Vector<V, kWidth> sum_parts(const V* first, int stride) {
    V parts[kWidth][kLanes];
#pragma unroll
    for (int i = 0; i < kLanes; ++i) {
      const auto part = *reinterpret_cast<const Vector<V, kWidth>*>(first + i * stride);
#pragma unroll
      for (int e = 0; e < kWidth; ++e) parts[e][i] = part.at[e];
    }
    Vector<V, kWidth> sums;
#pragma unroll
    for (int e = 0; e < kWidth; ++e) sums.at[e] = pairwise_sum(parts[e]);
    return sums;
  }

 private:
  JAXLINALG_INLINE Pack<T>* address(int row, int col) const {
    return reinterpret_cast<Pack<T>*>(corner_ + (row * stride_ + col));
  }

  // In other registers. Those that loads and stores use would otherwise pass their order to the
  // tile.
  JAXLINALG_INLINE Pack<T> crossed_copy(Pack<T> pack) const {
    if constexpr (sizeof(T) == 4) {
#pragma unroll
      for (T& entry : pack.at) entry *= one_;
    }
    return crossed<T>(pack);
  }

  // Calls visit(row, col, pack) for the thread's squares on chip. pack(s) is that of `row` + s.
  template <class Visit>
  JAXLINALG_INLINE void for_each_square(Visit visit) {
#pragma unroll
    for (int g = 0; g < kHeld; ++g) {
#pragma unroll
      for (int p = 0; p < kPacks; ++p)
        visit(top(g), col(p), [&](int s) -> Pack<T>& { return held_[g][p][s]; });
    }
#pragma unroll 1
    for (int i = 0; kExtends && i < cached_ * kPacks; ++i) {
      const int g = i / kPacks, p = i % kPacks;
      visit(top(kHeld + g), col(p),
            [&](int s) -> Pack<T>& { return images_[g][s][p][threadIdx.x]; });
    }
  }

  // The next row is loaded before this one is stored, which the compiler could not allow itself.
  template <bool kCrossed, class Update, class Get, class Put>
  JAXLINALG_INLINE static void through_registers(Update update, Get get, Put put) {
    Row rows[kPack];
#pragma unroll
    for (int s = -1; s < kPack; ++s) {
#pragma unroll
      for (int p = 0; p < kPacks && s + 1 < kPack; ++p)
        rows[s + 1][p] = kCrossed ? crossed<T>(get(s + 1, p)) : get(s + 1, p);
      if (s < 0) continue;
      update(s, rows[s]);
#pragma unroll
      for (int p = 0; p < kPacks; ++p) put(s, p, kCrossed ? crossed<T>(rows[s][p]) : rows[s][p]);
    }
  }

  T* const corner_;
  const float one_;                 // which the compiler does not know
  const int above_;                 // the diagonal, by so many columns
  const int stride_, rows_, cols_;  // of those that the matrix has
  const int groups_, cached_;
  Image* const images_;
  Square held_[kHeld][kPacks];
};

}  // namespace jaxlinalg::cuda::householder
