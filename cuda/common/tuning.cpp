#include "cuda/common/tuning.h"

namespace jaxlinalg::cuda {

constinit const Tuning kTunedOnH100{
    .clusters = {132, 66, 39, 30, 22, 17, 15, 15, 9, 7, 7, 7, 7, 7, 7, 7},
    .cholesky = {.many_matrices_each = 2,
                 .few_rows_each = 120,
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
                          .per_block = 20},
             .cyclic = {.tile = 50, .streamed_tile = 100, .fixed = 1500}},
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

}  // namespace jaxlinalg::cuda
