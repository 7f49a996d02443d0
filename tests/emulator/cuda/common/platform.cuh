// Stands in for cuda/common/platform.cuh and for CUDA's keywords.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <functional>
#include <limits>

#include "cuda/common/device.h"

#define __host__
#define __device__
#define __global__
#define __forceinline__ inline
#define __launch_bounds__(...)

namespace jaxlinalg::emulator {

struct Index {
  unsigned x;
};

void run_grid(const char* name, const cuda::Grid& grid, const std::function<void()>& kernel);
void await_earlier_kernels();
char* shared_memory();
char* shared_memory_of(int block);  // of the caller's cluster
// Each waits for the whole block or warp. The second returns what each lane brought.
bool sync_block_any(bool vote);
const std::uint64_t* warp_exchange(std::uint64_t word);
void sync_cluster();
void start_copy(void* target, const void* source, std::size_t bytes, std::size_t read);
void commit_copy_group();
void finish_copies(int pending_groups);
// Returns once any thread has written a word that others may be waiting for.
void wait_for_news();
void bring_news();

template <class R>
R flush(R x) {
  return std::fabs(x) < std::numeric_limits<R>::min() ? std::copysign(R(0), x) : x;
}

// Drops the bits that the special function unit does not get right.
inline float coarsen(float x) {
  return std::bit_cast<float>(std::bit_cast<std::uint32_t>(flush(x)) & ~1u);
}

inline double coarsen(double x) {
  return std::bit_cast<double>(std::bit_cast<std::uint64_t>(flush(x)) >> 32 << 32);
}

}  // namespace jaxlinalg::emulator

namespace jaxlinalg::cuda {

inline emulator::Index threadIdx, blockIdx, blockDim, gridDim;

using emulator::shared_memory;

inline void sync_block() { emulator::sync_block_any(false); }
inline void sync_warp() { emulator::warp_exchange(0); }
inline bool block_any(bool value) { return emulator::sync_block_any(value); }

inline unsigned warp_ballot(bool value) {
  const std::uint64_t* votes = emulator::warp_exchange(value);
  unsigned ballot = 0;
  for (int lane = 0; lane < kWarp; ++lane) ballot |= static_cast<unsigned>(votes[lane]) << lane;
  return ballot;
}

inline bool warp_any(bool value) { return warp_ballot(value) != 0; }
inline int warp_index() { return threadIdx.x / kWarp; }

template <class Word>
Word shuffle(Word value, int source, int width) {
  std::uint64_t word = 0;
  std::memcpy(&word, &value, sizeof value);
  const int lane = threadIdx.x % kWarp / width * width + source % width;
  std::memcpy(&value, emulator::warp_exchange(word) + lane, sizeof value);
  return value;
}

template <class Word>
Word shuffle_xor(Word value, int mask) {
  return shuffle(value, threadIdx.x % kWarp ^ mask, kWarp);
}

template <class T>
void copy_async(T* shared, const T* global, bool wanted = true) {
  if (wanted) emulator::start_copy(shared, global, sizeof(T), sizeof(T));
}

template <class T>
void copy_async_padded(T* shared, const T* global, int bytes) {
  emulator::start_copy(shared, global, sizeof(T), bytes);
}

using emulator::commit_copy_group;

template <int kPending>
void wait_for_copy_groups() {
  emulator::finish_copies(kPending);
}

inline void wait_for_copies() {
  commit_copy_group();
  wait_for_copy_groups<0>();
}

template <class Sixteen>
Sixteen load_uncached(const Sixteen* global) {
  return *global;
}

using emulator::await_earlier_kernels;
inline void prefetch(const void*) {}
inline int atomic_increment(int* counter) { return (*counter)++; }
inline void atomic_max(int* largest, int value) { *largest = std::max(*largest, value); }

inline void store_release(int* counter, int value) {
  *counter = value;
  emulator::bring_news();
}

inline void increment_release(int* counter) { store_release(counter, *counter + 1); }

inline void store_relaxed(std::uint64_t* slot, std::uint64_t word) {
  *slot = word;
  emulator::bring_news();
}

inline void raise_release(int* counter, int value) {
  store_release(counter, std::max(*counter, value));
}

inline int load_acquire(const int* counter) { return *counter; }
inline std::uint64_t load_relaxed(const std::uint64_t* slot) { return *slot; }
inline void spin_pause() { emulator::wait_for_news(); }

template <class R>
R estimate_reciprocal(R x) {
  return emulator::coarsen(1 / emulator::flush(x));
}

template <class R>
R estimate_rsqrt(R x) {
  return emulator::coarsen(1 / std::sqrt(emulator::flush(x)));
}

inline float rounded_product(float x, float y) { return x * y; }

inline float estimate_exp2(float x) { return emulator::coarsen(std::exp2(x)); }

inline int high_word(float x) { return std::bit_cast<int>(x); }
inline int high_word(double x) { return static_cast<int>(std::bit_cast<std::int64_t>(x) >> 32); }

template <class R>
R from_high_word(int word) {
  if constexpr (sizeof(R) == 4) {
    return std::bit_cast<float>(word);
  } else {
    return std::bit_cast<double>(static_cast<std::uint64_t>(word) << 32);
  }
}

inline int count_set_bits(unsigned bits) { return std::popcount(bits); }
inline int highest_set_bit(unsigned bits) { return 31 - std::countl_zero(bits); }
inline int lowest_set_bit(unsigned bits) { return bits == 0 ? -1 : std::countr_zero(bits); }

template <auto kKernel, class Arguments>
void launch(const Grid& grid, Stream, Arguments arguments) {
  emulator::run_grid(__PRETTY_FUNCTION__, grid, [&] { kKernel(arguments); });
}

}  // namespace jaxlinalg::cuda
