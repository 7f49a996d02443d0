// Reduces the leading columns of a small Hermitian matrix that one block holds, both triangles, in
// its registers. That doubles the updates of resident_reduction.cuh, but shortens every other step.
#pragma once

#include <bit>

#include "cuda/common/lanes.cuh"
#include "cuda/eigh/remainder.cuh"
#include "cuda/householder/reflection.cuh"

namespace jaxlinalg::cuda::eigh {

template <class T>
struct Square : Remainder<T> {
  bool whole;  // whether the upper triangle is in memory too, as it will be afterwards
};

// kLanes adjacent lanes share a row, and kBlocks fit on a multiprocessor.
template <int kSize_, int kLanes_, int kThreads_, int kBlocks_>
struct SquareShape {
  static constexpr int kSize = kSize_, kLanes = kLanes_, kThreads = kThreads_, kBlocks = kBlocks_;
};

template <class T, class Shape>
class SquareReducer {
  using R = Real<T>;
  static constexpr int kSize = Shape::kSize, kLanes = Shape::kLanes;
  static constexpr int kGroups = Shape::kThreads / kLanes, kRows = kSize / kGroups;
  static constexpr int kPack = Pack<T>::kSize, kPacks = kSize / (kLanes * kPack);
  static constexpr int kWarps = Shape::kThreads / kWarp, kSpan = kLanes * kPack;
  static constexpr int kSums = std::bit_ceil(unsigned{kRows});
  static_assert(kSize % (kGroups * kPack) == 0 && kSize % kSpan == 0);
  static_assert(kSize < Shape::kThreads && kRows <= kLanes);

 public:
  struct alignas(16) Shared {
    T v[kSize], w[kSize];  // the update that is due, crossed: A -= v w^H + w v^H
    T tail[2][kSize];      // zero down to the pivot; for even and for odd columns
    T product[kSize];      // A t
    T pivot_row[kSize];
    R quadratics[kWarps];  // the parts of t^H A t
    T alpha;
  };

  JAXLINALG_INLINE explicit SquareReducer(const Square<T>& square)
      : p_(square), matrix_(blockIdx.x) {}

  JAXLINALG_INLINE void run() {
    load();
    sync_block();
#pragma unroll 1
    for (int k = 0;; ++k) {
      const householder::Reflection<T> h = reflection(k);
      T sums[kSums] = {};
      update_and_multiply(k, sums);
      share(k, sums);
      if (k == p_.steps) break;
      sync_block();
      threadIdx.x < kSize ? reflect(k, h) : store_reflector(k, h);
      sync_block();
    }
    if (p_.steps + 1 < p_.size) store_rest();
  }

 private:
  JAXLINALG_INLINE static Shared& shared() { return *reinterpret_cast<Shared*>(shared_memory()); }
  JAXLINALG_INLINE static T* tail(unsigned k) { return shared().tail[k % 2]; }
  JAXLINALG_INLINE static int lane() { return threadIdx.x % kLanes; }
  JAXLINALG_INLINE static int col(int pack) { return pack * kSpan + lane() * kPack; }
  JAXLINALG_INLINE static int row(int slot) { return threadIdx.x / kLanes * kRows + slot; }
  JAXLINALG_INLINE T* matrix() const { return &p_.a(matrix_, 0, 0); }
  JAXLINALG_INLINE int stride() const { return static_cast<int>(p_.a.stride); }
  JAXLINALG_INLINE bool live(int index) const { return index < p_.size; }

  JAXLINALG_INLINE void load() {
    const T* const a = matrix();
#pragma unroll
    for (int s = 0; s < kRows; ++s) {
#pragma unroll
      for (int q = 0; q < kPacks; ++q) {
        const int i = row(s), j = col(q);
        a_[s][q] = {};
        if (live(i) && live(j) && (p_.whole || j <= i))
          a_[s][q] = load_pack(a + (i * stride() + j));
#pragma unroll
        for (int e = 0; e < kPack; ++e) {
          T& entry = a_[s][q].at[e];
          if (!p_.whole && j + e > i && live(i) && live(j + e))
            entry = conj(a[(j + e) * stride() + i]);
          if (!live(j + e)) entry = T{};
        }
      }
    }
    if (const int i = threadIdx.x; i < kSize) {
      shared().v[i] = shared().w[i] = T{};
      take_entry(0, live(i) ? a[i * stride()] : T{});
    }
  }

  // The thread's entry of column k, which is the next to be reduced.
  JAXLINALG_INLINE void take_entry(int k, T value) const {
    const int i = threadIdx.x;
    tail(k)[i] = select(i > k + 1, value, T{});
    if (i == k + 1) shared().alpha = value;
    if (i == k) p_.diagonal(matrix_, 0, k) = real(value);
  }

  // Every thread finds it, so that its chain of dependent steps runs beside the pass.
  JAXLINALG_INLINE static householder::Reflection<T> reflection(int k) {
    R squares[2] = {};
#pragma unroll
    for (int q = 0; q < kPacks; ++q) {
      const Pack<T> t = load_pack(tail(k) + col(q));
#pragma unroll
      for (int e = 0; e < kPack; ++e) squares[e % 2] = add_square(squares[e % 2], t.at[e]);
    }
    return {shared().alpha, lanes_sum<kLanes>(squares[0] + squares[1])};
  }

  JAXLINALG_INLINE void update_and_multiply(int k, T (&sums)[kSums]) {
    T v[kRows], w[kRows];
    load_packs(v, shared().v + row(0));
    load_packs(w, shared().w + row(0));
    // Row by row, so that a row's number stays in the operand cache.
    const auto subtract = [&](const T* down, const T* vector) {
      T across[kPacks * kPack];
      load_packs<kLanes>(across, vector + col(0));
#pragma unroll
      for (int s = 0; s < kRows; ++s) {
#pragma unroll
        for (int j = 0; j < kPacks * kPack; ++j) {
          T& entry = a_[s][j / kPack].at[j % kPack];
          entry = fma(-down[crossed_place<T>(s)], conj(across[crossed_place<T>(j)]), entry);
        }
      }
    };
    subtract(v, shared().w);
    subtract(w, shared().v);
    T t[kPacks * kPack];
    load_packs<kLanes>(t, tail(k) + col(0));
#pragma unroll
    for (int j = 0; j < kPacks * kPack; ++j) {
#pragma unroll
      for (int s = 0; s < kRows; ++s) sums[s] = fma(a_[s][j / kPack].at[j % kPack], t[j], sums[s]);
    }
  }

  JAXLINALG_INLINE void share(int k, const T (&sums)[kSums]) {
    T t[kRows];
    load_packs(t, tail(k) + row(0));
    R parts[2] = {};
#pragma unroll
    for (int s = 0; s < kRows; ++s) parts[s % 2] += real(conj(t[s]) * sums[s]);
    const R quadratic = lanes_sum<kWarp>(parts[0] + parts[1]);
    constexpr int kAlike = kLanes / kSums;
    const T sum = lanes_sum<kAlike>(lanes_scatter_sums<kAlike>(sums));
    if (lane() % kAlike == 0 && lane() / kAlike < kRows)
      shared().product[row(lane() / kAlike)] = sum;
    if (threadIdx.x % kWarp == 0) shared().quadratics[threadIdx.x / kWarp] = quadratic;

    if (!within(k + 1 - row(0), kRows)) return;
    const unsigned chosen = 1u << (k + 1 - row(0));
#pragma unroll
    for (int s = 0; s < kRows; ++s) {
      if ((chosen >> s & 1) == 0) continue;  // A comparison would become an index at run time.
#pragma unroll
      for (int q = 0; q < kPacks; ++q) store_pack(shared().pivot_row + col(q), a_[s][q]);
    }
  }

  // With v = e + s t, a thread makes one entry of v, of w and of the next tail.
  JAXLINALG_INLINE void reflect(int k, const householder::Reflection<T>& h) const {
    const int pivot = k + 1, i = threadIdx.x;
    R parts[kWarps];
    load_packs(parts, shared().quadratics);
    const householder::ReflectedUpdate<T> update(h, real(shared().pivot_row[pivot]),
                                                 shared().product[pivot], pairwise_sum(parts));
    const auto [v, w, next] =
        update.entries(i - pivot, tail(k)[i], shared().product[i], conj(shared().pivot_row[i]));
    shared().v[crossed_place<T>(i)] = v;
    shared().w[crossed_place<T>(i)] = w;
    take_entry(pivot, next);
  }

  // Meanwhile, by the other threads.
  JAXLINALG_INLINE void store_reflector(int k, const householder::Reflection<T>& h) const {
    constexpr int kOthers = Shape::kThreads - kSize;
    T* const column = matrix() + k;
#pragma unroll
    for (int first = 0; first < kSize; first += kOthers) {
      const int i = first + threadIdx.x - kSize;
      if (i > k + 1 && live(i)) column[i * stride()] = h.to_vector * tail(k)[i];
    }
    if (threadIdx.x == Shape::kThreads - 1) {
      p_.tau(matrix_, 0, k) = h.tau;
      p_.off_diagonal(matrix_, 0, k) = h.beta;
    }
  }

  JAXLINALG_INLINE void store_rest() const {
#pragma unroll
    for (int s = 0; s < kRows; ++s) {
#pragma unroll
      for (int q = 0; q < kPacks; ++q) {
        if (smaller(row(s), col(q)) >= p_.steps && live(larger(row(s), col(q))))
          store_pack(matrix() + (row(s) * stride() + col(q)), a_[s][q]);
      }
    }
  }

  const Square<T>& p_;
  const std::int64_t matrix_;
  Pack<T> a_[kRows][kPacks];
};

template <class T, class Shape>
__global__ void __launch_bounds__(Shape::kThreads, Shape::kBlocks) reduce_square(Square<T> square) {
  await_earlier_kernels();
  SquareReducer<T, Shape>(square).run();
}

template <class T, class Shape>
void launch_square(std::int64_t batch, const Square<T>& square, Stream stream) {
  launch<reduce_square<T, Shape>>(
      {batch, Shape::kThreads, sizeof(typename SquareReducer<T, Shape>::Shared), Start::kEarly},
      stream, square);
}

}  // namespace jaxlinalg::cuda::eigh
