// A head is cut into units of two packs, which hold whole pairs. One thread takes the same unit of
// several heads of a token, and so finds its sines and cosines once.
#pragma once

#include "cuda/common/rows.cuh"
#include "cuda/nn/elements.cuh"
#include "cuda/nn/rotation.h"

namespace jaxlinalg::cuda::nn {

constexpr int kUnitPairs = 4;  // and the elements of a pack

__host__ __device__ constexpr int units_of(const Rotation& rotation, int head_size) {
  return ceil_div(rotation.pairs, kUnitPairs) +
         ceil_div(head_size - 2 * rotation.pairs, 2 * kUnitPairs);
}

constexpr bool has_whole_packs(const Rotation& rotation, int head_size) {
  return rotation.pairs % kUnitPairs == 0 && head_size % kUnitPairs == 0;
}

using UnitValues = float[2][kUnitPairs];

struct Unit {
  int first_pair;  // beyond the last pair, in the units after those that turn
  int offsets[2], counts[2];

  JAXLINALG_INLINE Unit(const Rotation& rotation, int head_size, int index)
      : first_pair(index * kUnitPairs) {
    const int pairs = rotation.pairs;
    const bool turns = first_pair < pairs;
    if (turns && !rotation.interleaved) {
      offsets[0] = first_pair;
      offsets[1] = first_pair + pairs;
      counts[0] = counts[1] = pairs - first_pair;
    } else {
      offsets[0] = 2 * (turns ? first_pair : pairs + first_pair - round_up(pairs, kUnitPairs));
      offsets[1] = offsets[0] + kUnitPairs;
      counts[0] = (turns ? 2 * pairs : head_size) - offsets[0];
      counts[1] = counts[0] - kUnitPairs;
    }
  }

  template <class T>
  struct Packs {
    Pack<T, kUnitPairs> halves[2];

    JAXLINALG_INLINE float operator()(int half, int i) const { return halves[half][i]; }
  };

  // Zeros unless it is `wanted`.
  template <bool kWhole, class T>
  JAXLINALG_INLINE Packs<T> load(const T* head, bool wanted) const {
    return {{load_pack<kUnitPairs, kWhole>(head + offsets[0], wanted ? counts[0] : 0),
             load_pack<kUnitPairs, kWhole>(head + offsets[1], wanted ? counts[1] : 0)}};
  }

  template <bool kWhole, class T>
  JAXLINALG_INLINE void store(T* head, const UnitValues& values) const {
    store_pack<kWhole>(head + offsets[0], values[0], counts[0]);
    store_pack<kWhole>(head + offsets[1], values[1], counts[1]);
  }
};

// Sets each of a unit's values to `function(half, i)`.
template <class Function>
JAXLINALG_INLINE void fill(UnitValues& values, Function function) {
#pragma unroll
  for (int i = 0; i < 2 * kUnitPairs; ++i) {
    values[i / kUnitPairs][i % kUnitPairs] = function(i / kUnitPairs, i % kUnitPairs);
  }
}

// The turns of a unit's pairs at one position.
class Turns {
 public:
  // `frequencies` may be null.
  JAXLINALG_INLINE Turns(const Rotation& rotation, const Unit& unit, std::int64_t position,
                         const float* frequencies)
      : interleaved_(rotation.interleaved) {
    constexpr double kInversePi = 0.3183098861837907;
    const double scaled_position = static_cast<double>(position) * kInversePi;
    double frequency = frequencies ? 0 : exp2(unit.first_pair * rotation.log2_ratio);
#pragma unroll
    for (int i = 0; i < kUnitPairs; ++i, frequency *= rotation.ratio) {
      const bool exists = unit.first_pair + i < rotation.pairs;
      if (frequencies && exists) frequency = frequencies[unit.first_pair + i];
      moves_[i] = exists && frequency != 0;
      const double half_turns = scaled_position * frequency;
      sin_cos_pi(static_cast<float>(half_turns - 2 * rint(half_turns / 2)), sines_[i], cosines_[i]);
    }
  }

  JAXLINALG_INLINE void apply(UnitValues& values) const {
    if (interleaved_) {
#pragma unroll
      for (int i = 0; i < kUnitPairs; ++i) {
        float* const pair = &values[2 * i / kUnitPairs][2 * i % kUnitPairs];
        turn(i, pair[0], pair[1]);
      }
    } else {
#pragma unroll
      for (int i = 0; i < kUnitPairs; ++i) turn(i, values[0][i], values[1][i]);
    }
  }

 private:
  JAXLINALG_INLINE void turn(int i, float& a, float& b) const {
    if (!moves_[i]) return;
    const float turned = fmaf(a, cosines_[i], -b * sines_[i]);
    b = fmaf(b, cosines_[i], a * sines_[i]);
    a = turned;
  }

  bool interleaved_, moves_[kUnitPairs];
  float sines_[kUnitPairs], cosines_[kUnitPairs];
};

}  // namespace jaxlinalg::cuda::nn
