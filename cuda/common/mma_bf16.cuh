// The tensor cores' product for bfloat16, in the layout of mma.cuh. tests/emulator/ replaces it.
//
// A word is a pair of bfloat16 numbers, the first in its low half. When the words come from
// ldmatrix_x4, lane 4g + t has depths 2t and 2t + 1 in its first word, and 8 more in its
// second. So two adjacent results c and d, packed, are the left operand of a further product: top =
// {(c[0], c[1]), (d[0], d[1])} and bottom = {(c[2], c[3]), (d[2], d[3])}.
#pragma once

#include "cuda/common/mma.cuh"

namespace jaxlinalg::cuda {

__device__ __forceinline__ void mma_bf16(float (&c)[4], const unsigned* top, const unsigned* bottom,
                                         const unsigned* right) {
  asm volatile(
      "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, "
      "{%0,%1,%2,%3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(top[0]), "r"(bottom[0]), "r"(top[1]), "r"(bottom[1]), "r"(right[0]), "r"(right[1]));
}

// Rounds two floats to a word, to nearest even.
__device__ __forceinline__ unsigned pack_bf16(float first, float second) {
  unsigned word;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(second), "f"(first));
  return word;
}

__device__ __forceinline__ float first_bf16(unsigned word) { return __uint_as_float(word << 16); }

__device__ __forceinline__ float second_bf16(unsigned word) {
  return __uint_as_float(word & 0xffff0000u);
}

}  // namespace jaxlinalg::cuda
