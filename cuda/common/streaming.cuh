// Accesses to global memory that a kernel makes only once. The L2 cache evicts their lines first,
// which keeps those that are read again. tests/emulator/ replaces this header.
#pragma once

#include "cuda/common/platform.cuh"

namespace jaxlinalg::cuda {

template <class T>
__device__ __forceinline__ void store_streaming(T* global, const T& value) {
  using Words = std::conditional_t<sizeof(T) == 16, uint4,
                                   std::conditional_t<sizeof(T) == 8, uint2, unsigned>>;
  static_assert(sizeof(Words) == sizeof(T));
  Words words;
  memcpy(&words, &value, sizeof value);
  __stcs(reinterpret_cast<Words*>(global), words);
}

// As `copy_async`. A line that smaller copies share is kept for the others.
template <class T>
__device__ __forceinline__ void copy_async_once(T* shared, const T* global, bool wanted) {
  if constexpr (sizeof(T) == 16) {
    std::uint64_t policy;
    asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
    asm volatile(
        "{.reg .pred p; setp.ne.b32 p, %2, 0;"
        "@p cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, %3;}" ::"r"(
            static_cast<unsigned>(__cvta_generic_to_shared(shared))),
        "l"(global), "r"(int{wanted}), "l"(policy));
  } else {
    copy_async(shared, global, wanted);
  }
}

}  // namespace jaxlinalg::cuda
