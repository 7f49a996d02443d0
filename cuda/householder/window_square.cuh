// A square with a side for each column of a window, in the registers of one warp.
#pragma once

#include "cuda/common/lanes.cuh"

namespace jaxlinalg::cuda::householder {

// Two lanes have a column, and take its packs of rows in turn.
template <class T>
struct WindowSquare {
  static constexpr int kSize = sizeof(T) == 4 ? 16 : 8, kPack = Pack<T>::kSize, kSlots = kSize / 2;

  // Loops over the rows take less of the instruction cache, but in complex128 longer to move their
  // registers along.
  static constexpr int kUnrolled = sizeof(T) == 16 ? kSize : 1;

  // The widest scalar in which a Gram matrix is summed.
  using Wide = std::conditional_t<RealScalar<T>, double, Complex128>;

  // How far the squares of a column's terms may exceed the square of their sum.
  static constexpr Real<T> kMostCancellation = 4;

  // In shared memory: for each column, its packs.
  template <class W = T>
  using Item = Vector<W, kPack>;
  template <class W = T>
  using Stored = Item<W>[kSize / kPack][kSize];

  JAXLINALG_INLINE static int col() { return threadIdx.x % kSize; }
  JAXLINALG_INLINE static int half() { return threadIdx.x / kSize % 2; }

  JAXLINALG_INLINE static int row(int slot, int of_half = half()) {
    return (slot / kPack * 2 + of_half) * kPack + slot % kPack;
  }
  JAXLINALG_INLINE static int slot_of(int row) { return row / (2 * kPack) * kPack + row % kPack; }
  JAXLINALG_INLINE static int half_of(int row) { return row / kPack % 2; }

  template <class Value>
  JAXLINALG_INLINE static Value from(Value value, int of_half, int of_col) {
    return shuffle(value, of_half * kSize + of_col, 2 * kSize);
  }

  JAXLINALG_INLINE static void load(T (&entries)[kSlots], const Stored<>& square) {
    load_packs<2 * kSize>(entries, square[half()][col()].at);
  }

  JAXLINALG_INLINE static void load_sum(T (&entries)[kSlots], const Stored<>* parts, int count) {
    load(entries, parts[0]);
#pragma unroll 1
    for (int part = 1; part < count; part += 4) {
      T more[4][kSlots] = {};
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if (part + i < count) load(more[i], parts[part + i]);
      }
#pragma unroll
      for (int s = 0; s < kSlots; ++s)
        entries[s] = entries[s] + ((more[0][s] + more[1][s]) + (more[2][s] + more[3][s]));
    }
  }
};

}  // namespace jaxlinalg::cuda::householder
