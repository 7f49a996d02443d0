// Which Cholesky kernel serves which sizes. Compiled once for each JAXLINALG_SCALAR.
#include <array>

#include "cuda/cholesky/registers.cuh"
#include "cuda/cholesky/resident.cuh"
#include "cuda/cholesky/tiled.cuh"

namespace jaxlinalg::cuda {
namespace {

template <class T>
constexpr auto table() {
  if constexpr (sizeof(T) == 4) {
    return std::array{
        register_route<T, 4, 1>(),
        register_route<T, 8, 2>(),
        register_route<T, 16, 4>(),
        register_route<T, 24, 8>(),
        register_route<T, 32, 16, 256>(),
        resident_route<T, 64, 1, 20>(),
        resident_route<T, 128, 4, 6>(),
        tiled_route<SplitHalf, JobShape<64, 2, 32, 32, 2, 3, 2>>("tiles"),
    };
  } else if constexpr (sizeof(T) == 8) {
    return std::array{
        register_route<T, 4, 1>(),
        register_route<T, 8, 2>(),
        register_route<T, 16, 8>(),
        register_route<T, 32, 16>(),
        resident_route<T, 64, 2>(),
        resident_route<T, 128, 4>(),
        tiled_route<FullArithmetic<T>, JobShape<64, 1, 32, 32, 2, 3, 2>>("tiles"),
    };
  } else {
    return std::array{
        register_route<T, 4, 1>(),
        register_route<T, 8, 4>(),
        register_route<T, 16, 8>(),
        resident_route<T, 64, 2>(),
        resident_route<T, 128, 4>(),
        tiled_route<FullArithmetic<T>, JobShape<32, 2, 16, 32, 4, 3, 2>>("tiles"),
    };
  }
}

}  // namespace

template <class T>
std::span<const Route<Cholesky>> cholesky_routes() {
  static constexpr auto routes = table<T>();
  return routes;
}

template std::span<const Route<Cholesky>> cholesky_routes<JAXLINALG_SCALAR>();

}  // namespace jaxlinalg::cuda
