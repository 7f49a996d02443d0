// Runs of float32 or bfloat16 numbers, in registers.
#pragma once

#include "cuda/nn/elements.cuh"

namespace jaxlinalg::cuda::nn::delta {

// A pack that can also be made from floats and be stored as it is.
template <class T, int kSize>
struct Numbers : Pack<T, kSize> {
  // Rounds value(0), value(1) and so on.
  template <class Value>
  JAXLINALG_INLINE static Numbers from(Value value) {
    Numbers numbers;
#pragma unroll
    for (int i = 0; i < kSize; i += 2) {
      if constexpr (Numbers::kSingle) {
        numbers.words[i] = value(i);
        numbers.words[i + 1] = value(i + 1);
      } else {
        numbers.words[i / 2] = pack_bf16(value(i), value(i + 1));
      }
    }
    return numbers;
  }

  template <class Other>
  JAXLINALG_INLINE Numbers<Other, kSize> to() const {
    if constexpr (std::is_same_v<Other, T>) {
      return *this;
    } else {
      return Numbers<Other, kSize>::from([&](int i) { return (*this)[i]; });
    }
  }

  // `count` and kAligned are as for load_pack.
  template <bool kAligned = true>
  JAXLINALG_INLINE static Numbers load(const T* source, int count = kSize) {
    return {load_pack<kSize, kAligned>(source, count)};
  }

  template <bool kAligned = true>
  JAXLINALG_INLINE void store(T* target, int count = kSize) const {
    if constexpr (kAligned) {
      if (count > 0) *reinterpret_cast<Numbers*>(target) = *this;
    } else {
#pragma unroll
      for (int i = 0; i < kSize; ++i) {
        if (i < count) target[i] = narrow<T>((*this)[i]);
      }
    }
  }
};

}  // namespace jaxlinalg::cuda::nn::delta
