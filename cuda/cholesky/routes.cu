// Which Cholesky kernel serves which sizes. Compiled once for each JAXLINALG_SCALAR.
#include <array>

#include "cuda/cholesky/one_tile.cuh"
#include "cuda/cholesky/partial.cuh"
#include "cuda/cholesky/registers.cuh"
#include "cuda/cholesky/resident.cuh"
#include "cuda/cholesky/tiled.cuh"
#include "cuda/cholesky/warpgroups.cuh"

namespace jaxlinalg::cuda::cholesky {
namespace {

inline std::int64_t elements(const Cholesky& p) { return p.batch * p.n * p.n; }

// Too few rows to keep every multiprocessor busy: the time is that of the chain along the diagonal,
// which is shortest with a multiprocessor for each job.
inline bool few(const Cholesky& p, const Device& device) {
  constexpr int kLongRow = 1280;  // Longer ones count for more.
  return p.batch * p.n * larger<std::int64_t>(p.n, kLongRow) / kLongRow <=
         device.tuning->cholesky.few_rows_each * device.multiprocessors;
}

// A smaller batch leaves room for more warps to a matrix.
inline bool many(const Cholesky& p, const Device& device) {
  return p.batch > device.tuning->cholesky.many_matrices_each * device.multiprocessors;
}

// One product of halves is within the bound of precision="fast" from n = 512, and gains nothing
// where the chain takes the time.
inline bool fast(const Cholesky& p, const Device& device) {
  return p.precision == Precision::kFast && p.n >= 512 &&
         elements(p) >= device.tuning->cholesky.fast_entries_each * device.multiprocessors;
}

inline bool hopper(const Cholesky&, const Device& device) { return device.has_wgmma; }

inline bool hopper_and_fast(const Cholesky& p, const Device& device) {
  return hopper(p, device) && fast(p, device);
}

// A matrix that has a multiprocessor to itself is done sooner by Hopper's warpgroups.
inline bool hopper_and_few(const Cholesky& p, const Device& device) {
  return hopper(p, device) && p.batch <= device.multiprocessors;
}

static_assert(Cholesky::Buffers::kLeastOrderOfTable > 224, "only tiles read a table");

// Wider scalars need more lanes to keep a matrix in registers. Each last route fits in 99 KB.
template <class T>
constexpr auto table() {
  using Full = std::conditional_t<std::is_same_v<T, Complex64>, gemm::ComplexHalves,
                                  gemm::Chained<gemm::FullArithmetic<T>>>;
  if constexpr (sizeof(T) == 4) {
    return std::array{
        register_route<T, 4, 1>(),
        register_route<T, 8, 2>(),
        register_route<T, 16, 4>(),
        register_route<T, 24, 8>(),
        register_route<T, 32, 16, 256>(),
        resident_route<T, 64, 1, 20>().when(many),
        resident_route<T, 104, 2, 8>().when(many),
        // A tile would gain little here, and with its halves a smooth kernel needs more jitter.
        resident_route<T, 80, 8, 2>(),
        one_tile_route(),
        warpgroup_route<2>("warpgroups", 224).when(hopper_and_few),
        resident_route<T, 224, 8, 2>(),
        warpgroup_route<1>("warpgroups, one product").when(hopper_and_fast),
        warpgroup_route<2>("warpgroups").when(hopper),
        tiled_route<gemm::SingleHalf, JobShape<2, 32, 64, 8, 2>>("tiles, one product").when(fast),
        tiled_route<gemm::SplitHalf, JobShape<1, 16, 32, 8, 1>>("tiles for few").when(few),
        tiled_route<gemm::SplitHalf, JobShape<2, 32, 64, 5, 2>>("tiles"),
    };
  } else if constexpr (sizeof(T) == 8) {
    return std::array{
        register_route<T, 4, 1>(),
        register_route<T, 8, 2>(),
        register_route<T, 16, 8>(),
        register_route<T, 32, 16>(),
        resident_route<T, 64, 2, 8>(),
        resident_route<T, 144, 4, 4>(),
        tiled_route<Full, JobShape<1, 16, 32, 8, 1>>("tiles for few").when(few),
        tiled_route<Full, JobShape<1, 32, 32, 7, 2>>("tiles"),
    };
  } else {
    return std::array{
        register_route<T, 4, 1>(),
        register_route<T, 8, 4>(),
        register_route<T, 16, 8>(),
        resident_route<T, 64, 2>(),
        resident_route<T, 128, 4>(),
        // Its sums leave no room for a second block.
        tiled_route<Full, JobShape<1, 16, 32, 4, 1>>("tiles"),
    };
  }
}

}  // namespace

template <class T>
std::span<const Route<Cholesky>> routes() {
  static constexpr auto kRoutes = table<T>();
  return kRoutes;
}

template std::span<const Route<Cholesky>> routes<JAXLINALG_SCALAR>();
template void finish_partial<JAXLINALG_SCALAR>(const Task<Cholesky>&, Stream);

}  // namespace jaxlinalg::cuda::cholesky
