// Words in global memory that blocks store and poll with no fence. Another block sees each whole.
// tests/emulator/ replaces this header.
#pragma once

#include "cuda/common/platform.cuh"

namespace jaxlinalg::cuda {

// If it is `wanted`, with no branch.
__device__ __forceinline__ void store_relaxed(unsigned* slot, unsigned word, bool wanted = true) {
  asm volatile(
      "{.reg .pred p; setp.ne.b32 p, %2, 0; @p st.relaxed.gpu.global.u32 [%0], %1;}" ::"l"(slot),
      "r"(word), "r"(int{wanted})
      : "memory");
}

// The same for four adjacent words, in one aligned access.
__device__ __forceinline__ void store_relaxed(void* slots, const float (&words)[4], bool wanted) {
  asm volatile(
      "{.reg .pred p; setp.ne.b32 p, %5, 0; @p st.relaxed.gpu.global.v4.f32 [%0], {%1, %2, %3, "
      "%4};}" ::"l"(slots),
      "f"(words[0]), "f"(words[1]), "f"(words[2]), "f"(words[3]), "r"(int{wanted})
      : "memory");
}

// Adjacent words, in one aligned access.
template <int kCount>
__device__ __forceinline__ void load_relaxed(unsigned (&words)[kCount], const void* slots) {
  if constexpr (kCount == 1) {
    asm volatile("ld.relaxed.gpu.global.u32 %0, [%1];" : "=r"(words[0]) : "l"(slots) : "memory");
  } else if constexpr (kCount == 2) {
    asm volatile("ld.relaxed.gpu.global.v2.u32 {%0, %1}, [%2];"
                 : "=r"(words[0]), "=r"(words[1])
                 : "l"(slots)
                 : "memory");
  } else {
    asm volatile("ld.relaxed.gpu.global.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "l"(slots)
                 : "memory");
  }
}

template <int kCount>
__device__ __forceinline__ void load_relaxed(std::uint64_t (&words)[kCount], const void* slots) {
  if constexpr (kCount == 1) {
    words[0] = load_relaxed(static_cast<const std::uint64_t*>(slots));
  } else {
    asm volatile("ld.relaxed.gpu.global.v2.u64 {%0, %1}, [%2];"
                 : "=l"(words[0]), "=l"(words[1])
                 : "l"(slots)
                 : "memory");
  }
}

// found | (word ^ expected) in one instruction, which the compiler would take apart bit by bit.
__device__ __forceinline__ unsigned with_difference(unsigned found, unsigned word,
                                                    unsigned expected) {
  asm("lop3.b32 %0, %0, %1, %2, 0xf6;" : "+r"(found) : "r"(word), "r"(expected));
  return found;
}

// The same pointer, which the compiler then keeps, and does not work out again at each use.
template <class T>
__device__ __forceinline__ T* opaque(T* pointer) {
  asm("" : "+l"(pointer));
  return pointer;
}

// Until `has_arrived` says so in all lanes, for words that are due at any moment. The warp stays
// whole, or the shuffles that follow would take a slow path.
template <unsigned kStoreCycles = 250, class Look>
__device__ __forceinline__ void poll(Look has_arrived) {
  // A look that comes before the others' stores takes a whole trip, and holds them up.
  if constexpr (kStoreCycles > 0) {
    for (const unsigned start = clock(); static_cast<unsigned>(clock()) - start < kStoreCycles;) {
    }
  }
#pragma unroll 1
  while (warp_any(!has_arrived())) {
  }
}

}  // namespace jaxlinalg::cuda
