// mma.sync: the tensor cores' 16 x 8 products, c += a b^T, by a whole warp.
//
// Lane 4g + t holds rows g (`top`) and g + 8 (`bottom`) of a and row g of b (`right`), two words of
// each, at depths that depend on t alone. It holds c's columns 2t and 2t + 1 in rows g and g + 8.
// Single-precision sums are truncated, not rounded.
#pragma once

#include <cuda_fp16.h>

#include "cuda/common/platform.cuh"

namespace jaxlinalg::cuda {

// Each word is a float of which the tensor core ignores the last 13 bits.
__device__ __forceinline__ void mma_tf32(float (&c)[4], const unsigned* top, const unsigned* bottom,
                                         const unsigned* right) {
  asm volatile(
      "mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, "
      "{%0,%1,%2,%3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(top[0]), "r"(bottom[0]), "r"(top[1]), "r"(bottom[1]), "r"(right[0]), "r"(right[1]));
}

// Each word is a pair of halves.
__device__ __forceinline__ void mma_half(float (&c)[4], const unsigned* top, const unsigned* bottom,
                                         const unsigned* right) {
  asm volatile(
      "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, "
      "{%0,%1,%2,%3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(top[0]), "r"(bottom[0]), "r"(top[1]), "r"(bottom[1]), "r"(right[0]), "r"(right[1]));
}

// Half as deep, with one word of each.
__device__ __forceinline__ void mma_half(float (&c)[4], unsigned top, unsigned bottom,
                                         unsigned right) {
  asm volatile(
      "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5}, {%6}, "
      "{%0,%1,%2,%3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(top), "r"(bottom), "r"(right));
}

__device__ __forceinline__ void mma_double(double (&c)[4], const double* top, const double* bottom,
                                           const double* right) {
#if __CUDA_ARCH__ >= 900
  asm volatile(
      "mma.sync.aligned.m16n8k8.row.col.f64.f64.f64.f64 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, "
      "{%0,%1,%2,%3};"
      : "+d"(c[0]), "+d"(c[1]), "+d"(c[2]), "+d"(c[3])
      : "d"(top[0]), "d"(bottom[0]), "d"(top[1]), "d"(bottom[1]), "d"(right[0]), "d"(right[1]));
#else
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    asm volatile("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0,%1}, {%2}, {%3}, {%0,%1};"
                 : "+d"(c[i % 2 * 2]), "+d"(c[i % 2 * 2 + 1])
                 : "d"((i % 2 ? bottom : top)[i / 2]), "d"(right[i / 2]));
  }
#endif
}

// -x on the integer unit. An addition would wait behind other warps' products in double precision.
__device__ __forceinline__ double flip_sign(double x) {
  int high = high_word(x);
  asm("xor.b32 %0, %0, 0x80000000;" : "+r"(high));
  return __hiloint2double(high, __double2loint(x));
}

// Loads a word from each of four arrays of 32 in shared memory, into adjacent registers. Lane l
// gets word l of each, and passes the address of word 4 (l % 8) of array l / 8.
__device__ __forceinline__ void ldmatrix_x4(const unsigned* address, unsigned& first,
                                            unsigned& second, unsigned& third, unsigned& fourth) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
               : "=r"(first), "=r"(second), "=r"(third), "=r"(fourth)
               : "r"(static_cast<unsigned>(__cvta_generic_to_shared(address)))
               : "memory");
}

// ldmatrix_x4, with each array read as an 8 x 8 matrix of 16-bit numbers, and transposed. Lane
// l passes the address of row l % 8 of matrix l / 8. Lane 4g + t gets rows 2t and 2t + 1 of column
// g.
__device__ __forceinline__ void ldmatrix_x4_trans(const unsigned* address, unsigned& first,
                                                  unsigned& second, unsigned& third,
                                                  unsigned& fourth) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
               : "=r"(first), "=r"(second), "=r"(third), "=r"(fourth)
               : "r"(static_cast<unsigned>(__cvta_generic_to_shared(address)))
               : "memory");
}

// Rounds two floats to a pair of halves, the first in the word's low half.
__device__ __forceinline__ unsigned pack_halves(float first, float second) {
  const __half2 halves = __floats2half2_rn(first, second);
  return *reinterpret_cast<const unsigned*>(&halves);
}

__device__ __forceinline__ float first_half(unsigned word) {
  return __low2float(*reinterpret_cast<const __half2*>(&word));
}

__device__ __forceinline__ float second_half(unsigned word) {
  return __high2float(*reinterpret_cast<const __half2*>(&word));
}

// Both of them. They are not hoisted out of a loop, where they would take twice the registers.
__device__ __forceinline__ void unpack_halves(unsigned word, float& first, float& second) {
  asm volatile("{.reg .f16 a, b; mov.b32 {a, b}, %2; cvt.f32.f16 %0, a; cvt.f32.f16 %1, b;}"
               : "=f"(first), "=f"(second)
               : "r"(word));
}

// `pack_halves`, which also leaves in each float what rounding took from it.
__device__ __forceinline__ unsigned take_halves(float& first, float& second) {
  const unsigned word = pack_halves(first, second);
  first -= first_half(word);
  second -= second_half(word);
  return word;
}

}  // namespace jaxlinalg::cuda
