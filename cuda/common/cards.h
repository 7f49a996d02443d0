// The one table of cards: what each can do, and the constants tuned for it.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

namespace jaxlinalg::cuda {

constexpr int kLargestCluster = 16;

// The thresholds and models of time that choose among kernels. None may change the size of a
// workspace, which exported programs fix. Names that end in `each` count for each multiprocessor.
struct Tuning {
  // How many clusters of 1, 2, ... blocks run at once, if each block fills a multiprocessor. The
  // driver's count differs between cards of one model, and with it so would the kernels and bits.
  std::array<int, kLargestCluster> clusters;

  struct {
    int many_matrices_each;  // beyond it, a resident matrix gets fewer warps
    int few_rows_each;       // up to it, the chain along the diagonal sets the time
    int fast_entries_each;   // from it, one product is faster than three
    int paired_tiles;        // from this many on a side, columns of tiles go in pairs
  } cholesky;

  struct {
    int least_ahead_each;          // bytes to update that pay for look-ahead
    int most_q_alongside_each;     // bytes of Q that the panels hide
    int most_q_beside_ahead_each;  // and those that leave time for look-ahead too
  } qr;

  struct {
    int ql_matrices_each;       // beyond it, QL wins at 16 x 16 in float32
    int wide_ql_matrices_each;  // and in float64 and complex64
    // Of a triangle that one block reads in the time that several take for their barriers.
    std::size_t shared_panel_bytes;
    // The cycles of a column of the reduction in memory: its barriers, and the triangles' way from
    // the caches or, beyond `cache_bytes`, from memory.
    struct {
      int fixed, cached_bytes_per_cycle, cache_bytes, uncached_bytes_per_cycle;
    } panel;
    // The same on chip: for each of a warp's tiles, and for the barriers of a block or a cluster.
    struct {
      int float32_tile, float64_tile, complex64_tile, complex128_tile;
      int alone, in_cluster, per_block;
    } resident;
  } eigh;

  // The cycles of a reflector on a grid of blocks: apart from its pass, and for an exchange. Then
  // the bytes that a block moves in a cycle, and the cycles that a further launch is worth.
  struct {
    int fixed, exchange;
    int received_bytes, cached_bytes, streamed_bytes;
    int launch;
  } grid;

  struct {
    int many_rows_each;  // from it, a lane takes several rows
  } lu;

  struct {
    int few_values_each;  // up to it, a merge gives each eigenvalue 16 lanes
  } tridiagonal;

  struct {
    int fine_steps_each;    // up to it, the finest tiles win
    int least_whole_depth;  // of a product that pays for split-K
    int least_part_depth;   // of each of its parts
  } gemm;

  struct {
    int attention_section_bytes;  // of the keys and values in use at once: a third of the L2 cache
    int few_threads_each;         // up to it, qkv_norm_rope_cache gives a team only one head
  } nn;
};

inline constexpr Tuning kTunedOnH100{
    .clusters = {132, 66, 39, 30, 22, 17, 15, 15, 9, 7, 7, 7, 7, 7, 7, 7},
    .cholesky = {.many_matrices_each = 2,
                 .few_rows_each = 192,
                 .fast_entries_each = 180'000,
                 .paired_tiles = 48},
    .qr = {.least_ahead_each = 16 << 10,
           .most_q_alongside_each = 512 << 10,
           .most_q_beside_ahead_each = 128 << 10},
    .eigh = {.ql_matrices_each = 32,
             .wide_ql_matrices_each = 8,
             .shared_panel_bytes = 400 << 10,
             .panel = {.fixed = 9000,
                       .cached_bytes_per_cycle = 2800,
                       .cache_bytes = 55 << 20,
                       .uncached_bytes_per_cycle = 1500},
             .resident = {.float32_tile = 480,
                          .float64_tile = 300,
                          .complex64_tile = 380,
                          .complex128_tile = 650,
                          .alone = 2200,
                          .in_cluster = 3200,
                          .per_block = 20}},
    .grid = {.fixed = 1000,
             .exchange = 1100,
             .received_bytes = 8,
             .cached_bytes = 110,
             .streamed_bytes = 16,
             .launch = 25'000},
    .lu = {.many_rows_each = 256},
    .tridiagonal = {.few_values_each = 128},
    .gemm = {.fine_steps_each = 8, .least_whole_depth = 320, .least_part_depth = 64},
    .nn = {.attention_section_bytes = 16 << 20, .few_threads_each = 512},
};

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
