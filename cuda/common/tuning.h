// The thresholds and models of time that choose among kernels. tuning.cpp has their values.
#pragma once

#include <array>
#include <cstddef>

namespace jaxlinalg::cuda {

constexpr int kLargestCluster = 16;

// None may change the size of a workspace, which exported programs fix. Names that end in `each`
// count for each multiprocessor.
struct Tuning {
  // How many clusters of 1, 2, ... blocks run at once, if each block fills a multiprocessor. The
  // driver's count differs between cards of one model, and with it so would the kernels and bits.
  std::array<int, kLargestCluster> clusters;

  struct {
    int many_matrices_each;  // beyond it, a resident matrix gets fewer warps
    int few_rows_each;       // up to it, the chain along the diagonal sets the time
    int fast_entries_each;   // from it, one product is faster than three
    // From this many on a side, the warpgroups' columns of tiles go in pairs. From four times as
    // many, the portable ones go in fours.
    int paired_tiles;
  } cholesky;

  struct {
    int few_matrices_each;         // up to it, a matrix of 32 x 32 gets a whole warp
    int least_ahead_each;          // bytes to update that pay for look-ahead
    int least_scaled_ahead_each;   // and to scale
    int most_q_alongside_each;     // bytes of Q that the panels hide
    int most_q_beside_ahead_each;  // and those that leave time for look-ahead too
    int hidden_each;               // bytes that a product takes in most of a panel's time
    // The bytes of a panel that pay for a further block in its cluster.
    int least_float32_slice, least_slice;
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
    // The same for the cyclic reduction: for each tile, and for the rest of a step.
    struct {
      int tile, streamed_tile, fixed;
    } cyclic;
    // The same with a float16 image: for each of a block's tiles, and for the rest of a step.
    struct {
      int tile, streamed_tile, fixed, per_block;
      int least_entries_each;    // of a batch that gains from it
      int most_multiprocessors;  // for each of its matrices, which gets only one cluster
      int last_order;            // up to which float32 is as fast
    } half;
  } eigh;

  // The cycles of a reflector on a grid of blocks: apart from its pass, and for an exchange. Then
  // the bytes that a block moves in a cycle, and the cycles that a further launch is worth.
  struct {
    int fixed, exchange, cluster_exchange;
    int received_bytes, cached_bytes, streamed_bytes;
    int launch;
  } grid;

  // The cycles of a block of reflectors: fixed, and for each 64 rows. They are for its packing, for
  // a fused strip, and for a strip's share of the products that would serve otherwise.
  struct {
    struct {
      int fixed, tile;
    } packing, strip, products;
  } fused;

  struct {
    int many_rows_each;  // from it, a lane takes several rows
  } lu;

  struct {
    int few_values_each;  // up to it, a merge gives each eigenvalue 16 lanes
  } tridiagonal;

  struct {
    int fine_steps_each;  // up to it, the finest tiles win
    // How much faster a multiprocessor is on the largest tiles.
    int float32_gain, gain;
    int least_whole_depth;  // of a product that pays for split-K
    int least_part_depth;   // of each of its parts
  } gemm;

  struct {
    int attention_section_bytes;  // of the keys and values in use at once: a third of the L2 cache
    int few_threads_each;         // up to it, qkv_norm_rope_cache gives a team only one head
  } nn;
};

extern const Tuning kTunedOnH100;

}  // namespace jaxlinalg::cuda
