// Reads and writes float32 and bfloat16 arrays as floats, one at a time or in packs.
#pragma once

#include "cuda/common/mma_bf16.cuh"
#include "cuda/common/rows.cuh"
#include "cuda/common/scalar.cuh"
#include "cuda/nn/arrays.h"

namespace jaxlinalg::cuda::nn {

struct Bfloat16 {
  std::uint16_t bits;
};

JAXLINALG_INLINE float widen(float x) { return x; }
JAXLINALG_INLINE float widen(Bfloat16 x) { return first_bf16(x.bits); }

template <class T>
JAXLINALG_INLINE T narrow(float x) {
  if constexpr (std::is_same_v<T, float>) {
    return x;
  } else {
    return {static_cast<std::uint16_t>(pack_bf16(x, 0))};
  }
}

// Calls `function` with a value of the element's type: on the host to choose a kernel, and in a
// kernel to branch once around a loop.
template <class Function>
void with_element(Element element, Function function) {
  element == Element::kFloat32 ? function(float{}) : function(Bfloat16{});
}

template <class Function>
JAXLINALG_INLINE void branch_on(Element element, Function function) {
  element == Element::kFloat32 ? function(float{}) : function(Bfloat16{});
}

// The item of `operand`, of `size` elements, that serves item `index` of the batch.
template <class T>
JAXLINALG_INLINE const T* item_of(const Shared& operand, std::int64_t index, std::int64_t size) {
  const auto* first = static_cast<const T*>(operand.data);
  if (!first || index < operand.repeats) return first;  // Spares the usual cases a long division.
  return first + (operand.repeats == 1 ? index : index / operand.repeats) * size;
}

constexpr int kAccessBytes = 16;  // of the widest load

template <class T>
constexpr int kPackSize = kAccessBytes / sizeof(T);

template <class... Pointers>
bool are_aligned(Pointers... pointers) {
  return ((reinterpret_cast<std::uintptr_t>(pointers) % kAccessBytes == 0) && ...);
}

// kCount adjacent elements, an even number, as they lie in memory.
template <class T, int kCount = kPackSize<T>>
struct alignas(smaller<int>(kAccessBytes, kCount * sizeof(T))) Pack {
  static constexpr bool kSingle = std::is_same_v<T, float>;
  std::conditional_t<kSingle, float, unsigned> words[kSingle ? kCount : kCount / 2];

  JAXLINALG_INLINE float operator[](int i) const {
    if constexpr (kSingle) {
      return words[i];
    } else {
      return i % 2 ? second_bf16(words[i / 2]) : first_bf16(words[i / 2]);
    }
  }

  // Sets all elements but the first `count`.
  JAXLINALG_INLINE void pad(int count, float value) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if constexpr (kSingle) {
        if (i >= count) words[i] = value;
      } else if (i % 2 == 1 && i >= count) {
        words[i / 2] = pack_bf16(i == count ? (*this)[i - 1] : value, value);
      }
    }
  }
};

// The pack at `source`, of which the first `count` elements exist. The others are zero. With
// kWhole, it is aligned, and exists either wholly or not at all. A thread gets the same elements
// either way, so that results do not depend on where an array lies.
template <int kCount, bool kWhole, class T>
JAXLINALG_INLINE Pack<T, kCount> load_pack(const T* source, std::int64_t count = kCount) {
  Pack<T, kCount> pack{};
  if constexpr (kWhole) {
    if (count > 0) pack = *reinterpret_cast<const Pack<T, kCount>*>(source);
  } else {
    const int existing = places_before(count, 0, kCount);
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if constexpr (pack.kSingle) {
        if (i < existing) pack.words[i] = source[i];
      } else {
        if (i < existing) pack.words[i / 2] |= unsigned{source[i].bits} << i % 2 * 16;
      }
    }
  }
  return pack;
}

// Rounds and writes the first `count` of `values`, under the same terms.
template <bool kWhole, class T, int kCount>
JAXLINALG_INLINE void store_pack(T* target, const float (&values)[kCount],
                                 std::int64_t count = kCount) {
  if constexpr (kWhole) {
    Pack<T, kCount> pack;
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if constexpr (pack.kSingle) {
        pack.words[i] = values[i];
      } else if (i % 2 == 1) {
        pack.words[i / 2] = pack_bf16(values[i - 1], values[i]);
      }
    }
    if constexpr (sizeof pack == kAccessBytes) {
      if (count > 0) store_at_once(reinterpret_cast<Pack<T, kCount>*>(target), pack);
    } else {
      if (count > 0) *reinterpret_cast<Pack<T, kCount>*>(target) = pack;
    }
  } else {
    const int existing = places_before(count, 0, kCount);
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if (i < existing) target[i] = narrow<T>(values[i]);
    }
  }
}

// Calls `function` with a value of the element's type, and `whole` as a type.
template <class Function>
void with_packs(Element element, bool whole, Function function) {
  with_element(element, [&](auto value) {
    whole ? function(value, std::true_type{}) : function(value, std::false_type{});
  });
}

constexpr int pack_size(Element element) {
  return element == Element::kFloat32 ? kPackSize<float> : kPackSize<Bfloat16>;
}

}  // namespace jaxlinalg::cuda::nn
