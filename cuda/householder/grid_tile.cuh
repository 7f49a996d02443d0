// One block's tile of a matrix that is spread over a grid of blocks, for the two-sided reductions.
//
// The threads form a square of 16 x 16, and take the tile's packs of rows and of columns in turn. A
// *group* is a pack of rows for each thread. The first groups are held in registers, the next are
// cached in shared memory, and any others stay in global memory.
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

template <class T, class Shape>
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
      : corner_(&a(matrix, top, left)),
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

  // The thread's entries of a vector along the columns, in shared memory.
  JAXLINALG_INLINE static void load_row(Row& row, const T* vector) {
#pragma unroll
    for (int p = 0; p < kPacks; ++p) row[p] = load_pack(vector + col(p));
  }

  // Of a `hermitian` tile only the lower triangle is read.
  JAXLINALG_INLINE void load(bool hermitian) {
    for_each_square([&](int row, int col, auto pack) {
      const bool mirrored = hermitian && col > row;
      const int i = mirrored ? col : row, j = mirrored ? row : col;
      Pack<T> stored[kPack] = {};
#pragma unroll
      for (int s = 0; s < kPack; ++s) {
        if (i + s < rows_ && j < cols_) stored[s] = load_uncached(address(i + s, j));
      }
#pragma unroll
      for (int s = 0; s < kPack; ++s) {
        Pack<T> entries;
#pragma unroll
        for (int e = 0; e < kPack; ++e) {
          const bool upper = hermitian && col + e > row + s;
          entries.at[e] = select(upper, conj(stored[e].at[s]), stored[s].at[e]);
        }
        pack(s) = entries;
      }
    });
  }

  // From this row and column of the tile on.
  JAXLINALG_INLINE void store(int first_row, int first_col) {
    for_each_square([&](int row, int col, auto pack) {
#pragma unroll
      for (int s = 0; s < kPack; ++s) {
        if (row >= first_row && col >= first_col && row + s < rows_ && col < cols_)
          *address(row + s, col) = pack(s);
      }
    });
  }

  // Calls visit(top, squares) for each group. squares(update) calls update(p, square) for each pack
  // of columns, with the thread's rows from `top`, which it may change.
  template <bool kStreams, class Visit>
  JAXLINALG_INLINE void for_each_group(Visit visit) {
#pragma unroll
    for (int g = 0; g < kHeld; ++g) {
      if (g > 0 && 2 * g >= kHeld && g >= groups_) break;
      visit(top(g), [&](auto update) {
#pragma unroll
        for (int p = 0; p < kPacks; ++p) update(p, held_[g][p]);
      });
    }
    if constexpr (kExtends) {
#pragma unroll 1
      for (int g = 0; g < cached_; ++g) {
        visit(top(kHeld + g), [&](auto update) {
          through_registers<4 / kPack>(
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
          through_registers<4 / kPack>(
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

  // What the registers hold of the pack of rows, or of columns, in which the pivot lies.
  union Offered {
    T rows[kPack][kCols];
    Pack<T> columns[Shape::kHeldRows];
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
    const unsigned chosen = index / kPack % kLanes == lane() ? 1u << index / kSpan : 0;
#pragma unroll
    for (int p = 0; p < kPacks; ++p) {
      if ((chosen >> p & 1) == 0) continue;
#pragma unroll
      for (int i = 0; i < kHeld * kPack; ++i)
        offered.columns[top(i / kPack) + i % kPack] = held_[i / kPack][p][i % kPack];
    }
  }

  // An entry of the row (kOfRow) or the column that was offered before the last barrier.
  template <bool kOfRow>
  JAXLINALG_INLINE T entry(unsigned row, unsigned col, const Offered& offered) const {
    if (!kExtends || row < Shape::kHeldRows)
      return kOfRow ? offered.rows[row % kPack][col] : offered.columns[row].at[col % kPack];
    const int g = row / kSpan - kHeld;
    if (g >= cached_) return row < rows_ && col < cols_ ? corner_[row * stride_ + col] : T{};
    const int thread = row / kPack % kLanes * kLanes + col / kPack % kLanes;
    return images_[g][row % kPack][col / kSpan][thread].at[col % kPack];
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

  template <int kTogether, class Update, class Get, class Put>
  JAXLINALG_INLINE static void through_registers(Update update, Get get, Put put) {
#pragma unroll
    for (int first = 0; first < kPacks; first += kTogether) {
      const int count = smaller(kTogether, kPacks - first);
      Square squares[kTogether];
#pragma unroll
      for (int i = 0; i < count * kPack; ++i)
        squares[i / kPack][i % kPack] = get(i % kPack, first + i / kPack);
#pragma unroll
      for (int p = 0; p < count; ++p) {
        update(first + p, squares[p]);
#pragma unroll
        for (int s = 0; s < kPack; ++s) put(s, first + p, squares[p][s]);
      }
    }
  }

  T* const corner_;
  const int stride_, rows_, cols_;  // of those that the matrix has
  const int groups_, cached_;
  Image* const images_;
  Square held_[kHeld][kPacks];
};

}  // namespace jaxlinalg::cuda::householder
