// One step's tokens in shared memory, as an operand of a product that sums over them. A tile lies
// as its source does in global memory.
#pragma once

#include "cuda/nn/delta/scans.cuh"

namespace jaxlinalg::cuda::nn::delta {

// Four 8 x 8 matrices of bfloat16, given the address of the lane's row of them.
template <bool kTransposed>
JAXLINALG_INLINE void load_matrices(const Bfloat16* row, unsigned& first, unsigned& second,
                                    unsigned& third, unsigned& fourth) {
  const auto* words = reinterpret_cast<const unsigned*>(row);
  if constexpr (kTransposed) {
    load_four_words_transposed(words, first, second, third, fourth);
  } else {
    load_four_words(words, first, second, third, fourth);
  }
}

template <class Operand, int kTokens_, bool kTokenMajor>
struct alignas(16) Tile {
  static constexpr int kTokens = kTokens_, kPack = kPackSize<Operand>;
  static constexpr int kStride = kTokenMajor ? kLargestSide + 8 : kTokens;

  Operand numbers[kStride * (kTokenMajor ? kTokens : kLargestSide)];

  // Padding keeps token-major tiles free of bank conflicts. In the others, whose rows are short,
  // the packs of a row change places instead, in a pattern that repeats after eight rows.
  JAXLINALG_INLINE Operand* at(unsigned channel, unsigned token) {
    if constexpr (kTokenMajor) {
      return numbers + token * kStride + channel;
    } else {
      // Two rows of floats, which are read together, fill the banks as they are.
      static_assert(kTokens / kPack == (std::is_same_v<Operand, float> ? 4 : 8));
      const unsigned shift = std::is_same_v<Operand, float> ? 0 : channel % 8;
      return numbers + channel * kStride + (token ^ shift * kPack);
    }
  }

  // The lane's terms from `token` on, for the eight channels from `first` and for the next eight.
  // The two operands of a product want them in different orders of registers.
  template <bool kLeft>
  JAXLINALG_INLINE void load(int first, int token, Terms<Operand>& upper, Terms<Operand>& lower) {
    constexpr int kNextChannel = kTokenMajor ? 1 : kStride;
    if constexpr (std::is_same_v<Operand, float>) {
      const auto terms = [&](int channel) {
        const int skip = channel * kNextChannel;
        if constexpr (kTokenMajor) {
          return upper.from(
              [&](int i) { return at(lane_row(), token + 4 * i + lane_quarter())[skip]; });
        } else {
          return upper.load(at(lane_row(), token + 4 * lane_quarter()) + skip);
        }
      };
      upper = terms(first);
      lower = terms(first + 8);
    } else {
      const unsigned row = threadIdx.x % 8, odd = threadIdx.x & 8, late = (threadIdx.x & 16) / 2;
      const unsigned channel = kLeft ? odd : late, term = token + (kLeft ? late : odd);
      const Operand* const source = kTokenMajor ? at(channel, term + row) : at(channel + row, term);
      load_matrices<kTokenMajor>(source + first * kNextChannel, upper.words[0],
                                 kLeft ? lower.words[0] : upper.words[1],
                                 kLeft ? upper.words[1] : lower.words[0], lower.words[1]);
    }
  }
};

}  // namespace jaxlinalg::cuda::nn::delta
