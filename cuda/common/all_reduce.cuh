// An all-reduce in global memory, for blocks that share a matrix and are sure to be running.
//
// Every 32 bits travel with the number of their round in one word, so that a sum costs one trip
// through the L2 cache and no fence. Two sets of slots are enough: no block can be two rounds
// ahead.
#pragma once

#include <cstring>

#include "cuda/common/matrices.cuh"

namespace jaxlinalg::cuda {

// Each sender has a slot for kWidth values. The slots must start as zeros, and rounds count up.
template <class T, int kWidth>
struct AllReduce {
  static constexpr int kWords = sizeof(T) / 4;
  std::uint64_t* slots;

  __host__ __device__ static constexpr std::int64_t words(std::int64_t senders) {
    return senders * 2 * kWords * kWidth;
  }

  JAXLINALG_INLINE std::uint64_t* slot(int sender, unsigned round, int index) const {
    return slots + (2 * sender + round % 2) * (kWords * kWidth) + index;
  }

  JAXLINALG_INLINE void send(int sender, unsigned round, int index, T value) const {
    unsigned parts[kWords];
    memcpy(parts, &value, sizeof value);
#pragma unroll
    for (int i = 0; i < kWords; ++i) {
      store_relaxed(slot(sender, round, index) + i * kWidth,
                    std::uint64_t{round + 1} << 32 | parts[i]);
    }
  }

  // Until the first word has come, which costs less traffic than `receive` by a whole warp.
  JAXLINALG_INLINE void await(int sender, unsigned round) const {
    while (load_relaxed(slot(sender, round, 0)) >> 32 != round + 1) spin_pause();
  }

  // What a slot holds. Its loads are waited for only when it is used.
  struct Contents {
    std::uint64_t words[kWords];

    JAXLINALG_INLINE bool are_of(unsigned round) const {
      bool arrived = true;
#pragma unroll
      for (const std::uint64_t word : words) arrived &= word >> 32 == round + 1;
      return arrived;
    }

    JAXLINALG_INLINE T value() const {
      unsigned parts[kWords];
#pragma unroll
      for (int i = 0; i < kWords; ++i) parts[i] = static_cast<unsigned>(words[i]);
      T whole;
      memcpy(&whole, parts, sizeof whole);
      return whole;
    }
  };

  JAXLINALG_INLINE Contents peek(int sender, unsigned round, int index) const {
    Contents found;
#pragma unroll
    for (int i = 0; i < kWords; ++i)
      found.words[i] = load_relaxed(slot(sender, round, index) + i * kWidth);
    return found;
  }

  JAXLINALG_INLINE T receive(int sender, unsigned round, int index) const {
    while (true) {
      const Contents found = peek(sender, round, index);
      if (found.are_of(round)) return found.value();
      spin_pause();
    }
  }

  // The sum of what senders `first`, `first + step` and so on before `end` send, in that order.
  JAXLINALG_INLINE T sum(int first, int step, int end, unsigned round, int index) const {
    constexpr int kTogether = 8 / kWords;  // so that their loads overlap
    T total{};
#pragma unroll 1
    for (int sender = first; sender < end; sender += kTogether * step) {
      unsigned parts[kTogether][kWords] = {};
      while (true) {
        bool arrived = true;
#pragma unroll
        for (int s = 0; s < kTogether; ++s) {
#pragma unroll
          for (int i = 0; i < kWords; ++i) {
            std::uint64_t word = std::uint64_t{round + 1} << 32;
            if (sender + s * step < end)
              word = load_relaxed(slot(sender + s * step, round, index) + i * kWidth);
            parts[s][i] = static_cast<unsigned>(word);
            arrived &= word >> 32 == round + 1;
          }
        }
        if (arrived) break;
        spin_pause();
      }
#pragma unroll
      for (int s = 0; s < kTogether; ++s) {
        T value;
        memcpy(&value, parts[s], sizeof value);
        total = total + value;
      }
    }
    return total;
  }
};

}  // namespace jaxlinalg::cuda
