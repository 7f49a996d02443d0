// Stands in for cuda/common/relaxed.cuh.
#pragma once

#include "cuda/common/platform.cuh"

namespace jaxlinalg::cuda {

inline void store_relaxed(unsigned* slot, unsigned word, bool wanted = true) {
  if (!wanted) return;
  *slot = word;
  emulator::bring_news();
}

inline void store_relaxed(void* slots, const float (&words)[4], bool wanted) {
  if (!wanted) return;
  if (reinterpret_cast<std::uintptr_t>(slots) % sizeof words != 0) __builtin_trap();
  std::memcpy(slots, words, sizeof words);
  emulator::bring_news();
}

template <class Word, int kCount>
void load_relaxed(Word (&words)[kCount], const void* slots) {
  if (reinterpret_cast<std::uintptr_t>(slots) % sizeof words != 0) __builtin_trap();
  std::memcpy(words, slots, sizeof words);
}

inline unsigned with_difference(unsigned found, unsigned word, unsigned expected) {
  return found | (word ^ expected);
}

template <class T>
T* opaque(T* pointer) {
  return pointer;
}

template <unsigned kStoreCycles = 0, class Look>
void poll(Look has_arrived) {
  while (!has_arrived()) emulator::wait_for_news();
  sync_warp();
}

}  // namespace jaxlinalg::cuda
