// The one table of cards: what each can do, and which tuning it has.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "cuda/common/tuning.h"

namespace jaxlinalg::cuda {

struct Card {
  int capability;            // 90 for sm_90
  std::size_t shared_bytes;  // the most that one block may have
  bool has_clusters;
  bool starts_early;  // has programmatic dependent launch: see Start
  bool has_wgmma;
  int float64_slowdown;  // against float32, outside the tensor cores
  const Tuning* tuning;
};

// From the CUDA programming guide's "Compute Capabilities". Only Hopper has been measured.
// clang-format off
inline constexpr Card kCards[] = {
  // sm  shared     clusters  early  wgmma  float64
  {80,   163 << 10, false,    false, false, 2,      &kTunedOnH100},  // A100
  {86,   99 << 10,  false,    false, false, 64,     &kTunedOnH100},  // A10, RTX 30
  {87,   163 << 10, false,    false, false, 64,     &kTunedOnH100},  // Jetson Orin
  {89,   99 << 10,  false,    false, false, 64,     &kTunedOnH100},  // L4, L40, RTX 40
  {90,   227 << 10, true,     true,  true,  2,      &kTunedOnH100},  // H100, H200
  {100,  227 << 10, true,     true,  false, 2,      &kTunedOnH100},  // B200
  {103,  227 << 10, true,     true,  false, 64,     &kTunedOnH100},  // B300
  {120,  99 << 10,  true,     true,  false, 64,     &kTunedOnH100},  // RTX 50
};
// clang-format on

constexpr std::size_t kLeastSharedBytes =
    std::ranges::min(kCards, {}, &Card::shared_bytes).shared_bytes;

// A card that is not listed counts as the latest before it.
constexpr Card card_of(int capability) {
  Card found = kCards[0];
  for (const Card& card : kCards) {
    if (card.capability <= capability) found = card;
  }
  return found;
}

}  // namespace jaxlinalg::cuda
