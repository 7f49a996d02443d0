// The rows of a wide panel that one block keeps in shared memory, and their products with a window
// of its columns.
#pragma once

#include "cuda/gemm/arithmetic.cuh"
#include "cuda/householder/reflection.cuh"
#include "cuda/householder/window_reflectors.cuh"

namespace jaxlinalg::cuda::householder {

// Each function is for a whole warp.
template <class T>
struct PanelSlice {
  using Arithmetic = gemm::FullArithmetic<T>;
  using Prepared = typename Arithmetic::Prepared;
  using Window = WindowReflectors<T>;
  static constexpr int kWindow = Window::kSize, kPack = Pack<T>::kSize, kPacks = kWindow / kPack;
  static constexpr int kDepth = Arithmetic::kDepth;
  static constexpr int kBandRows = 32, kChunkRows = 16;  // that `reflect` and `finish` take

  // For each of kCols columns, a number for each column of the window.
  template <int kCols, class W = T>
  using Products = Vector<W, kPack>[kPacks][kCols];

  // The same for all columns.
  struct Columns {
    Pack<T>* data;
    int step;

    __host__ __device__ static constexpr int step_for(int cols) {
      return round_up(cols, kWindow) + 2;  // against bank conflicts
    }

    JAXLINALG_INLINE Pack<T>* operator[](int index) const { return data + index * step; }
  };

  // Rows that lie an odd number of packs apart suit every access here.
  __host__ __device__ static constexpr int stride_for(int cols) {
    return round_up(cols, kWindow) + kPack;
  }

  T* data;
  int stride;

  JAXLINALG_INLINE T* at(int row, int col) const { return data + row * stride + col; }

  // Pack `index` of the rows from `top` in a column.
  JAXLINALG_INLINE Pack<T> down(int top, int index, int col) const {
    Pack<T> pack;
#pragma unroll
    for (int e = 0; e < kPack; ++e) pack.at[e] = *at(top + index * kPack + e, col);
    return pack;
  }

  // Window^H times up to kCols columns from `left` to before `right`, over every `parts`-th run of
  // kDepth rows.
  template <int kCols>
  JAXLINALG_INLINE void sum(int window, int left, int right, int top, int end, int parts,
                            Products<kCols>& sums) const {
    constexpr int kTiles = kCols / 16;
    T totals[kTiles][kHalves][4] = {};
    for_each_run(top, end, parts, [&](auto column) {
      Prepared own[kHalves];
#pragma unroll
      for (int h = 0; h < kHalves; ++h) own[h] = Arithmetic::prepare(column(window + 8 * h));
#pragma unroll
      for (int tile = 0; tile < kTiles; ++tile) {
        if (tile > 0 && left + 16 * tile >= right) break;
        const Prepared first = Arithmetic::prepare(column(left + 16 * tile)),
                       second = Arithmetic::prepare(column(left + 16 * tile + 8));
#pragma unroll
        for (int h = 0; h < kHalves; ++h)
          gemm::add_terms<Arithmetic>(totals[tile][h], first, second, own[h]);
      }
    });
    store<kCols>(totals, sums);
  }

  // Gives the window's rows their entries of V and R, and reflects its columns that are still to be
  // factored. It takes every `parts`-th run of kChunkRows rows. The slice's first row lies `below`
  // the window's first pivot. A reconstruction has left R's entries with the reflectors.
  JAXLINALG_INLINE void finish(int window, int top, int end, int parts, int below,
                               bool reconstructed, const Window& reflectors,
                               const Columns& weights) const {
    const unsigned found = reflectors.found;
    T diagonal[kOwn];
#pragma unroll
    for (int e = 0; e < kOwn; ++e) diagonal[e] = reflectors.vectors[own_col(e)][own_col(e)];
    const Factor combinations = factor([&](int col, T(&entries)[kOwn]) {
      load_packs(entries, reflectors.vectors[col] + own_col(0));
#pragma unroll
      for (int e = 0; e < kOwn; ++e) entries[e] = select(own_col(e) < col, conj(entries[e]), T{});
    });
#pragma unroll 1
    for (; top < end; top += parts * kChunkRows) {
      T own[2][kOwn], v[2][kOwn];
#pragma unroll
      for (int i = 0; i < 2; ++i) load_packs(own[i], at(top + row(i), window + own_col(0)));
      multiply(v, own, combinations);
      // The tensor cores would truncate the diagonal's terms, which are most of V.
      for_each_own([&](int i, int e, int) { v[i][e] = fma(own[i][e], diagonal[e], v[i][e]); });

      if (reconstructed && below + top < kWindow) {
        for_each_own([&](int i, int e, int j) {
          const int r = below + top + row(i), k = r & (kWindow - 1);
          const T entry = r == j
                              ? from_real<T>(reflectors.beta[j])
                              : *(r > j ? &reflectors.vectors[j][k] : &reflectors.couplings[k][j]);
          v[i][e] = select(r < 0, own[i][e], select(r < kWindow, entry, v[i][e]));
        });
      } else if (!reconstructed && (below + top < kWindow || found != (1u << kWindow) - 1)) {
        for_each_own([&](int i, int e, int j) {
          const int r = below + top + row(i);
          const T entry = select(r < kWindow, reflectors.vectors[j][r & (kWindow - 1)], v[i][e]);
          v[i][e] = spelled_out(entry, r, j);
        });
        T change[2][kOwn];
        multiply(change, v, factor([&](int col, T(&entries)[kOwn]) {
#pragma unroll
                   for (int e = 0; e < kOwn; ++e)
                     entries[e] =
                         weights[kDeep * quarter() + e / kPack][window + col].at[e % kPack];
                 }));
        for_each_own([&](int i, int e, int j) {
          const int r = found >> j & 1 ? below + top + row(i) : -1;
          v[i][e] =
              select(r > j, v[i][e],
                     select(r == j, from_real<T>(reflectors.beta[j]), own[i][e] + change[i][e]));
        });
      }
#pragma unroll
      for (int i = 0; i < 2; ++i) store_packs(at(top + row(i), window + own_col(0)), v[i]);
    }
  }

  // Adds V conj(weights) to kBandRows rows, in every `parts`-th run of 8 columns. The first row
  // lies `below` the window's first pivot. A column that is no reflector yet has no weights.
  JAXLINALG_INLINE void reflect(int window, int top, int below, int left, int end, int parts,
                                const Columns& weights) const {
    T own[4][kOwn];
#pragma unroll
    for (int i = 0; i < 4; ++i) load_packs(own[i], at(top + row(i), window + own_col(0)));
    if (below < kWindow) {
      for_each_own<4>(
          [&](int i, int e, int j) { own[i][e] = spelled_out(own[i][e], below + row(i), j); });
    }
    Prepared v[4][kDeep];
#pragma unroll
    for (int i = 0; i < 4 * kDeep; ++i)
      v[i / kDeep][i % kDeep] = prepared(own[i / kDeep], i % kDeep);
    T* corner = at(top + row(0), left + 2 * quarter());
    const Pack<T>* factors = weights[kDeep * quarter()] + left + group();
#pragma unroll 1
    for (int col = left; col < end; col += 8 * parts, corner += 8 * parts, factors += 8 * parts) {
      const auto pair = [&](int i) -> Pair& {
        return *reinterpret_cast<Pair*>(corner + i / 2 * 8 * stride + i % 2);
      };
      Pair stored[8];
#pragma unroll
      for (int i = 0; i < 8; i += Pair::kSize) stored[i] = pair(i);
      T change[2][4] = {};
#pragma unroll
      for (int d = 0; d < kDeep; ++d) {
        const Prepared factor = Arithmetic::prepare(factors[d * weights.step]);
#pragma unroll
        for (int i = 0; i < 2; ++i)
          Arithmetic::accumulate(change[i], v[2 * i][d], v[2 * i + 1][d], factor);
      }
#pragma unroll
      for (int i = 0; i < 8; i += Pair::kSize) {
#pragma unroll
        for (int e = 0; e < Pair::kSize; ++e)
          stored[i].at[e] = stored[i].at[e] + change[i / 4][i % 4 + e];
        pair(i) = stored[i];
      }
    }
  }

 protected:
  // A lane has kOwn adjacent columns of the window, which take kDeep products.
  static constexpr int kOwn = kWindow / 4, kDeep = kOwn / kPack, kHalves = kWindow / 8;

  using Pair = Vector<T, smaller(kPack, 2)>;

  // Calls visit(column) for every `parts`-th run of kRows rows, where column(left) gives the lane's
  // part of 8 columns.
  template <int kRows = kDepth, class Visit>
  JAXLINALG_INLINE void for_each_run(int top, int end, int parts, Visit visit) const {
    // Adjacent lanes have rows that are two apart, and so on other banks.
    const T* corner = at(top + smaller(kRows / 4, 2) * quarter(), group());
#pragma unroll 1
    for (int row = top; row < end; row += parts * kRows, corner += parts * kRows * stride) {
      visit([&](int left) {
        Vector<T, kRows / 4> own;
#pragma unroll
        for (int e = 0; e < kRows / 4; ++e) {
          // Zeros follow the last row only up to a multiple of kDepth.
          const bool exists = e < kDepth / 4 || row + kDepth < end;
          own.at[e] = exists ? corner[(e / 2 * 8 + e % 2) * stride + left] : T{};
        }
        return own;
      });
    }
  }

  template <int kCols, class W>
  JAXLINALG_INLINE static void store(const W (&totals)[ceil_div(kCols, 16)][kHalves][4],
                                     Products<kCols, W>& sums) {
    using Pair = Vector<W, smaller(kPack, 2)>;
#pragma unroll
    for (int i = 0; i < kCols / 8 * kHalves; ++i) {
      const int eighth = i / kHalves, j = i % kHalves * 8 + 2 * quarter();
      const W* const pair = totals[eighth / 2][i % kHalves] + eighth % 2 * 2;
#pragma unroll
      for (int e = 0; e < 2; e += smaller(kPack, 2)) {
        Pair& place = reinterpret_cast<Pair&>(
            sums[(j + e) / kPack][8 * eighth + group()].at[(j + e) % kPack]);
        if constexpr (kPack > 1) {
          place = {pair[0], pair[1]};
        } else {
          place = {pair[e]};
        }
      }
    }
  }

  // Calls visit(i, e, column) for entry e of each of the lane's rows i.
  template <int kRows = 2, class Visit>
  JAXLINALG_INLINE static void for_each_own(Visit visit) {
#pragma unroll
    for (int i = 0; i < kRows * kOwn; ++i) visit(i / kOwn, i % kOwn, own_col(i % kOwn));
  }

  JAXLINALG_INLINE static int group() { return threadIdx.x % kWarp / 4; }
  JAXLINALG_INLINE static int quarter() { return threadIdx.x % 4; }
  JAXLINALG_INLINE static int own_col(int e) { return kOwn * quarter() + e; }

  // Two adjacent groups have rows that are four apart, and four have rows that are two apart, and
  // so on other banks.
  JAXLINALG_INLINE static int row(int i) {
    return 8 * i + (group() % 2 * 4 | group() & 2 | group() / 4);
  }

  JAXLINALG_INLINE static Prepared prepared(const T (&own)[kOwn], int d) {
    Pack<T> pack;
#pragma unroll
    for (int e = 0; e < kPack; ++e) pack.at[e] = own[d * kPack + e];
    return Arithmetic::prepare(pack);
  }

  // The lane's part of a square, as a right factor.
  struct Factor {
    Prepared at[kHalves][kDeep];
  };

  // load(col, entries) is to give the lane's own entries of a column. The lane brings those columns
  // that give it its own of the result.
  template <class Load>
  JAXLINALG_INLINE static Factor factor(Load load) {
    Factor square;
#pragma unroll
    for (int h = 0; h < kHalves; ++h) {
      T entries[kOwn];
      load(kOwn * (group() / 2) + 2 * h + group() % 2, entries);
#pragma unroll
      for (int d = 0; d < kDeep; ++d) square.at[h][d] = prepared(entries, d);
    }
    return square;
  }

  // Rows of the window, times the conjugate of a square.
  JAXLINALG_INLINE static void multiply(T (&result)[2][kOwn], const T (&rows)[2][kOwn],
                                        const Factor& square) {
#pragma unroll
    for (int h = 0; h < kHalves; ++h) {
      T sums[4] = {};
#pragma unroll
      for (int d = 0; d < kDeep; ++d)
        Arithmetic::accumulate(sums, prepared(rows[0], d), prepared(rows[1], d), square.at[h][d]);
#pragma unroll
      for (int i = 0; i < 4; ++i) result[i / 2][2 * h + i % 2] = sums[i];
    }
  }
};

}  // namespace jaxlinalg::cuda::householder
