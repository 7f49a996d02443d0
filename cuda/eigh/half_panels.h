// Reduces the leading columns of a float32 matrix with a float16 image of its triangle.
//
// The image is half as large, so more of it stays on chip, and the tensor cores multiply by it.
// It serves only the products of one panel. The panel is then applied to the matrix itself, in
// float32, which gives the next image. So the roundings of successive images do not add up.
#pragma once

#include <bit>

#include "core/problem.h"
#include "cuda/eigh/remainder.cuh"

namespace jaxlinalg::cuda::eigh {

// What the two kernels pass to each other. Indices count from the panel's first column.
struct HalfScratch {
  Matrices<Vector<unsigned, 4>> image;  // a row for each HalfTile, in the order of TilePartition
  // The panel's columns and the one after them, each as a row, and then the diagonal.
  Matrices<float> columns;
  // A row for each step's u, with a half twice in each word. Then one for each z, high and low.
  Matrices<unsigned> operands;
};

class HalfPanels {
 public:
  static constexpr int kWidth = 32, kLargestOrder = 4096;

  // No entry may reach twice this power of two. Then the 2-norm is below 2^14.
  static int largest_exponent(int n) { return 13 - std::bit_width(n - 1u); }

  // Whether a cluster of the current device has room for the vectors.
  static bool fit(int size);

  HalfPanels() = default;
  HalfPanels(std::int64_t batch, int n, BumpAllocator& allocator);

  // The steps must be whole panels, and leave some columns.
  void reduce(const Remainder<float>& rest, Stream stream) const;

 private:
  std::int64_t batch_ = 0;
  HalfScratch scratch_;
};

}  // namespace jaxlinalg::cuda::eigh
