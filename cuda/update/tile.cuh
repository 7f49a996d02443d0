// A square of a factor in one warp's shared memory, which lies there as it does in global memory.
#pragma once

#include "cuda/common/scalar.cuh"

namespace jaxlinalg::cuda::update {

template <class T>
struct alignas(16) Tile {
  T lines[kWarp][kWarp + Pack<T>::kSize];  // padded against bank conflicts

  // Calls visit(in the tile, in memory) for the lane's part of what the factor has of the tile.
  template <class Element, class Visit>
  JAXLINALG_INLINE void for_each_vector(Element* corner, int stride, int rows, int cols,
                                        bool aligned, Visit visit) {
    const auto walk = [&]<class V>(V) {
      using Stored = std::conditional_t<std::is_const_v<Element>, const V, V>;
      constexpr int kAcross = kWarp / V::kSize;
      const int top = threadIdx.x / kAcross, col = threadIdx.x % kAcross * V::kSize;
      const int present = col < cols ? rows - top : 0;
      Element* stored = corner + (top * stride + col);
#pragma unroll 8
      for (int row = 0; row < kWarp; row += V::kSize, stored += V::kSize * stride) {
        if (row < present)
          visit(reinterpret_cast<V&>(lines[top + row][col]), reinterpret_cast<Stored&>(*stored));
      }
    };
    aligned || sizeof(T) == 16 ? walk(Pack<T>{}) : walk(Vector<T, 1>{});
  }
};

// The lane's row of the lower factor, which is a column of the upper one.
template <class T, bool kUpper>
class TileRow {
  static constexpr int kStep = kUpper ? sizeof(Tile<T>::lines[0]) / sizeof(T) : 1;

 public:
  static constexpr int kTogether = 32 / sizeof(T);  // entries, whose loads then overlap

  JAXLINALG_INLINE explicit TileRow(Tile<T>& tile)
      : start_(kUpper ? &tile.lines[0][threadIdx.x] : tile.lines[threadIdx.x]) {}

  JAXLINALG_INLINE T& operator[](int j) const { return start_[j * kStep]; }

  JAXLINALG_INLINE void load(T (&entries)[kTogether], int first) const {
    if constexpr (kUpper) {
#pragma unroll
      for (int j = 0; j < kTogether; ++j) entries[j] = (*this)[first + j];
    } else {
      load_packs(entries, start_ + first);
    }
  }

  JAXLINALG_INLINE void store(const T (&entries)[kTogether], int first) const {
    if constexpr (kUpper) {
#pragma unroll
      for (int j = 0; j < kTogether; ++j) (*this)[first + j] = entries[j];
    } else {
      store_packs(start_ + first, entries);
    }
  }

 private:
  T* const start_;
};

}  // namespace jaxlinalg::cuda::update
