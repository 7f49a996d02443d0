// Replaces square matrices by their adjoints.
#pragma once

#include "cuda/common/matrices.cuh"

namespace jaxlinalg::cuda {

template <class T>
struct Adjoining {
  static constexpr int kWarps = 8;
  using Tiles = T[2][kWarp][kWarp + 1];
  Matrices<T> a;
  std::int64_t n;
  unsigned tiles;  // on a side
};

// A block on or below the diagonal swaps its tile with the mirror image.
template <class T>
__global__ void __launch_bounds__(Adjoining<T>::kWarps* kWarp) adjoin(Adjoining<T> p) {
  await_earlier_kernels();
  auto& tiles = *reinterpret_cast<typename Adjoining<T>::Tiles*>(shared_memory());
  const unsigned band = blockIdx.x / p.tiles, matrix = band / p.tiles;
  const std::int64_t top = band % p.tiles * kWarp, left = blockIdx.x % p.tiles * kWarp;
  if (left > top) return;
  const int lane = threadIdx.x % kWarp;
  const auto for_each = [&](auto visit) {
#pragma unroll
    for (int i = 0; i < kWarp; i += p.kWarps) {
      const int row = i + threadIdx.x / kWarp;
      if (top + row < p.n && left + lane < p.n) visit(0, row, p.a(matrix, top + row, left + lane));
      if (left + row < p.n && top + lane < p.n) visit(1, row, p.a(matrix, left + row, top + lane));
    }
  };
  for_each([&](int side, int row, const T& entry) { tiles[side][row][lane] = entry; });
  sync_block();
  for_each([&](int side, int row, T& entry) { entry = conj(tiles[1 - side][lane][row]); });
}

template <class T>
void adjoin_in_place(std::int64_t batch, std::int64_t n, Matrices<T> a, Stream stream) {
  const auto tiles = static_cast<unsigned>(ceil_div(n, kWarp));
  launch<adjoin<T>>({batch * tiles * tiles, Adjoining<T>::kWarps * kWarp,
                     sizeof(typename Adjoining<T>::Tiles), Start::kEarly},
                    stream, Adjoining<T>{a, n, tiles});
}

}  // namespace jaxlinalg::cuda
