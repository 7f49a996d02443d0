// Which Cholesky kernel serves which sizes. Compiled once for each JAXLINALG_SCALAR.
#include <array>

#include "cuda/cholesky/registers.cuh"
#include "cuda/cholesky/resident.cuh"

namespace jaxlinalg::cuda {
namespace {

// Wider scalars need more lanes to keep a matrix in registers.
template <class T>
constexpr auto table() {
  if constexpr (sizeof(T) == 4) {
    return std::array{
        register_route<T, 4, 1>(),   register_route<T, 8, 1>(),  register_route<T, 16, 4>(),
        register_route<T, 24, 8>(),  register_route<T, 32, 8>(), resident_route<T, 64, 2>(),
        resident_route<T, 128, 4>(),
    };
  } else if constexpr (sizeof(T) == 8) {
    return std::array{
        register_route<T, 4, 1>(),   register_route<T, 8, 2>(),  register_route<T, 16, 8>(),
        register_route<T, 32, 16>(), resident_route<T, 64, 2>(), resident_route<T, 128, 4>(),
    };
  } else {
    return std::array{
        register_route<T, 4, 1>(),  register_route<T, 8, 4>(),   register_route<T, 16, 8>(),
        resident_route<T, 64, 2>(), resident_route<T, 128, 4>(),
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
