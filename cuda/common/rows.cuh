// What the kernels over rows take from CUDA beyond platform.cuh. tests/emulator/ replaces it.
#pragma once

#include "cuda/common/platform.cuh"

namespace jaxlinalg::cuda {

__device__ __forceinline__ void set_bits(unsigned* word, unsigned bits) { atomicOr(word, bits); }

__device__ __forceinline__ void sin_cos_pi(float x, float& sine, float& cosine) {
  sincospif(x, &sine, &cosine);
}

// Writes 16 bytes of global memory at once. In a loop, the compiler may split an assignment.
template <class Sixteen>
__device__ __forceinline__ void store_at_once(Sixteen* global, const Sixteen& value) {
  uint4 words;
  memcpy(&words, &value, sizeof words);
  __stcg(reinterpret_cast<uint4*>(global), words);
}

// Keeps the compiler from holding on to what it has derived from `word`, in further registers.
__device__ __forceinline__ void forget_origin(unsigned& word) { asm volatile("" : "+r"(word)); }

// How many blocks of the kernel may be launched together on the current device.
template <auto kKernel>
int blocks_together(int threads, std::size_t shared_bytes) {
  int each;
  check(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&each, kKernel, threads, shared_bytes));
  return each * current_device().multiprocessors;
}

}  // namespace jaxlinalg::cuda
