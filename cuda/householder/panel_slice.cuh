// The rows of a wide panel that one block keeps in shared memory, and their products with a window
// of its columns.
#pragma once

#include "cuda/gemm/arithmetic.cuh"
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
  template <int kCols>
  using Products = Pack<T>[kPacks][kCols];

  // The same for all columns.
  struct Columns {
    Pack<T>* data;
    int step;

    __host__ __device__ static constexpr int step_for(int cols) {
      return round_up(cols, kWindow) + 2;  // against bank conflicts
    }

    JAXLINALG_INLINE Pack<T>* operator[](int index) const { return data + index * step; }
  };

  // Rows that begin 32 bytes into a line of the banks suit every access here.
  __host__ __device__ static constexpr int stride_for(int cols) {
    return round_up(cols, kWindow) + 32 / sizeof(T);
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

  // Window^H times the kCols columns from `left`, over every `parts`-th run of kDepth rows. The
  // tensor cores take the columns by 16, so what follows them is read too.
  template <int kCols>
  JAXLINALG_INLINE void sum(int window, int left, int top, int end, int parts,
                            Products<kCols>& sums) const {
    constexpr int kTiles = ceil_div(kCols, 16), kHalves = kWindow / 8;
    T totals[kTiles][kHalves][4] = {};
    const T* corner = at(top + quarter(), group());
#pragma unroll 1
    for (int row = top; row < end; row += parts * kDepth, corner += parts * kDepth * stride) {
      const auto column = [&](int col) {
        Pack<T> pack;
#pragma unroll
        for (int e = 0; e < kPack; ++e) pack.at[e] = corner[4 * e * stride + col];
        return Arithmetic::prepare(pack);
      };
      Prepared own[kHalves];
#pragma unroll
      for (int h = 0; h < kHalves; ++h) own[h] = column(window + 8 * h);
#pragma unroll
      for (int tile = 0; tile < kTiles; ++tile) {
        // No more columns than the window has are its own.
        const Prepared first = kCols == kWindow ? own[0] : column(left + 16 * tile);
        const Prepared second = kCols == kWindow ? own[kHalves - 1] : column(left + 16 * tile + 8);
#pragma unroll
        for (int h = 0; h < kHalves; ++h)
          gemm::add_terms<Arithmetic>(totals[tile][h], first, second, own[h]);
      }
    }
#pragma unroll
    for (int i = 0; i < kCols / 8 * kHalves; ++i) {
      const int eighth = i / kHalves, j = i % kHalves * 8 + 2 * quarter();
      const T* const pair = totals[eighth / 2][i % kHalves] + eighth % 2 * 2;
#pragma unroll
      for (int e = 0; e < 2; e += Pair::kSize) {
        Pair& place = reinterpret_cast<Pair&>(
            sums[(j + e) / kPack][8 * eighth + group()].at[(j + e) % kPack]);
        if constexpr (Pair::kSize == 2) {
          place = {pair[0], pair[1]};
        } else {
          place = {pair[e]};
        }
      }
    }
  }

  // Gives kChunkRows rows of the window their entries of V and R, and reflects its columns that are
  // still to be factored. The first row lies `below` the window's first pivot.
  JAXLINALG_INLINE void finish(int window, int top, int below, const Window& reflectors,
                               const Columns& weights) const {
    T own[2][kOwn], v[2][kOwn], factors[kWindow / 8][kOwn];
#pragma unroll
    for (int i = 0; i < 2; ++i) load_packs(own[i], at(top + row(i), window + own_col(0)));
#pragma unroll
    for (int h = 0; h < kWindow / 8; ++h) {
      load_packs(factors[h], reflectors.vectors[factor_col(h)] + own_col(0));
#pragma unroll
      for (int e = 0; e < kOwn; ++e)
        factors[h][e] = select(own_col(e) < factor_col(h), conj(factors[h][e]), T{});
    }
    multiply(v, own, factors);
    // The tensor cores would truncate the diagonal's terms, which are most of V.
    for_each_own(
        [&](int i, int e, int j) { v[i][e] = fma(own[i][e], reflectors.vectors[j][j], v[i][e]); });

    if (const unsigned found = reflectors.found; !is_plain(below, found)) {
      for_each_own([&](int i, int e, int j) {
        const int r = below + row(i);
        const T entry = select(r < kWindow, reflectors.vectors[j][r & (kWindow - 1)], v[i][e]);
        v[i][e] = spelled_out(entry, r, j, found);
      });
#pragma unroll
      for (int h = 0; h < kWindow / 8; ++h) {
#pragma unroll
        for (int e = 0; e < kOwn; ++e)
          factors[h][e] =
              weights[kDeep * quarter() + e / kPack][window + factor_col(h)].at[e % kPack];
      }
      T change[2][kOwn];
      multiply(change, v, factors);
      for_each_own([&](int i, int e, int j) {
        const int r = found >> j & 1 ? below + row(i) : -1;
        v[i][e] =
            select(r > j, v[i][e],
                   select(r == j, from_real<T>(reflectors.beta[j]), own[i][e] + change[i][e]));
      });
    }
#pragma unroll
    for (int i = 0; i < 2; ++i) store_packs(at(top + row(i), window + own_col(0)), v[i]);
  }

  // Adds V conj(weights) to kBandRows rows, in every `parts`-th run of 8 columns, after `finish`.
  JAXLINALG_INLINE void reflect(int window, int top, int below, int left, int end, int parts,
                                unsigned found, const Columns& weights) const {
    T own[4][kOwn];
#pragma unroll
    for (int i = 0; i < 4; ++i) load_packs(own[i], at(top + row(i), window + own_col(0)));
    if (!is_plain(below, found)) {
      for_each_own<4>([&](int i, int e, int j) {
        own[i][e] = spelled_out(own[i][e], below + row(i), j, found);
      });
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

 private:
  // A lane has kOwn adjacent columns of the window, which take kDeep products.
  static constexpr int kOwn = kWindow / 4, kDeep = kOwn / kPack;

  using Pair = Vector<T, smaller(kPack, 2)>;

  // Whether the window's entries in some rows are all V's.
  JAXLINALG_INLINE static bool is_plain(int below, unsigned found) {
    return below >= kWindow && found == (1u << kWindow) - 1;
  }

  // An entry of the compact form as one of V. Rows count from the first pivot.
  JAXLINALG_INLINE static T spelled_out(T entry, int row, int j, unsigned found) {
    row = found >> j & 1 ? row : -1;
    return select(row > j, entry, from_real<T>(row == j));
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

  // Adjacent groups have rows that are two apart, and so on other banks.
  JAXLINALG_INLINE static int row(int i) {
    return 8 * i + (group() & 4 | group() % 2 * 2 | group() / 2 % 2);
  }

  // The column of a right factor that the lane brings, so that it gets its own of the result.
  JAXLINALG_INLINE static int factor_col(int h) {
    return kOwn * (group() / 2) + 2 * h + group() % 2;
  }

  JAXLINALG_INLINE static Prepared prepared(const T (&own)[kOwn], int d) {
    Pack<T> pack;
#pragma unroll
    for (int e = 0; e < kPack; ++e) pack.at[e] = own[d * kPack + e];
    return Arithmetic::prepare(pack);
  }

  // Rows of the window, times the conjugate of a square.
  JAXLINALG_INLINE static void multiply(T (&result)[2][kOwn], const T (&rows)[2][kOwn],
                                        const T (&square)[kWindow / 8][kOwn]) {
#pragma unroll
    for (int h = 0; h < kWindow / 8; ++h) {
      T sums[4] = {};
#pragma unroll
      for (int d = 0; d < kDeep; ++d) {
        Arithmetic::accumulate(sums, prepared(rows[0], d), prepared(rows[1], d),
                               prepared(square[h], d));
      }
#pragma unroll
      for (int i = 0; i < 4; ++i) result[i / 2][2 * h + i % 2] = sums[i];
    }
  }
};

}  // namespace jaxlinalg::cuda::householder
