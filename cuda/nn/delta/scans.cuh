// What the three phases share: the sizes, and the matrices that they pass on in the workspace.
#pragma once

#include "cuda/nn/delta/problems.h"
#include "cuda/nn/delta/sums.cuh"

namespace jaxlinalg::cuda::nn::delta {

// Keys are padded to whole chunks of either kind of operand.
constexpr int kLargestSide = kLargestHead, kSideStep = 32;

// The matrices lie in strips of kStrip keys, one after the other, so that what a warp reads or
// writes at once is contiguous. P's strips are chunks, and the others' are a warp's keys in phase
// B.
constexpr int kKeysPerWarp = 16;

template <int kStrip>
JAXLINALG_INLINE int place_in_strips(int rows, unsigned row, unsigned key) {
  return (key / kStrip * rows + row) * kStrip + key % kStrip;
}

// One recurrence, for every head. Matrices indexed [key, value] are stored transposed, so that each
// product finds its depth along the rows. Keys are padded with zeros.
template <class Operand>
struct Scan {
  int width;             // values: the head's dimension, or 1 for the denominator
  Operand* grams;        // P: [head, frame, side, side]
  Operand* updates;      // A: [head, frame, width, side]
  Operand* states;       // M and R: [head, frame, pass, width, side]
  const float* initial;  // [head, dim, width]; null for zero
  float* last;           // the same; null if there is no forward pass
};

template <class Operand>
struct Scans : Frames {
  const float* beta = nullptr;           // [head, frame, token]
  const float* decay = nullptr;          // [head, frame]
  int side;                              // `dim`, padded
  Scan<Operand> numerator, denominator;  // a plain scan's denominator has no width

  Scans(const Frames& sizes, bool normalized)
      : Frames(sizes), side(round_up(dim, kSideStep)), numerator{dim}, denominator{normalized} {}

  __host__ __device__ int passes() const { return direction == Direction::kBoth ? 2 : 1; }

  // Of workspace, for each head.
  std::size_t bytes() const {
    return (elements(numerator) + elements(denominator)) * sizeof(Operand);
  }

  // Returns the end of what it takes.
  Operand* place_in(void* workspace) {
    auto* next = static_cast<Operand*>(workspace);
    for (Scan<Operand>* scan : {&numerator, &denominator}) {
      scan->grams = next;
      scan->updates = scan->grams + heads * frames * side * side;
      scan->states = scan->updates + heads * frames * scan->width * side;
      next += heads * elements(*scan);
    }
    return next;
  }

 private:
  std::int64_t elements(const Scan<Operand>& scan) const {
    if (scan.width == 0) return 0;
    return std::int64_t{frames} * side * (side + (1 + passes()) * scan.width);
  }
};

// Phase B, in carry.cu.
template <class Operand>
void carry(const Scans<Operand>& scans, Stream stream);

template <class Operand>
constexpr const char* kRouteName =
    std::is_same_v<Operand, float> ? "three phases in split float32" : "three phases in bfloat16";

}  // namespace jaxlinalg::cuda::nn::delta
