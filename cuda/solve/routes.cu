// Which kernels of substitution serve which sizes. Compiled once for each JAXLINALG_SCALAR.
#include <array>

#include "cuda/solve/blocked.cuh"
#include "cuda/solve/pipelined.cuh"
#include "cuda/solve/pullback.cuh"
#include "cuda/solve/registers.cuh"

namespace jaxlinalg::cuda::solve {
namespace {

template <class T, int... kSizes>
constexpr auto with_registers() {
  return std::array{register_solve_route<T, kSizes>()..., strip_solve_route<T>(),
                    pipelined_solve_route<T>(), blocked_solve_route<T>()};
}

// A vector takes at most 64 registers.
template <class T>
constexpr auto table() {
  if constexpr (sizeof(T) == 16) {
    return with_registers<T, 4, 8, 16>();
  } else {
    return with_registers<T, 4, 8, 16, 32>();
  }
}

}  // namespace

template <class T>
std::span<const Route<TriangularSolve>> routes() {
  static constexpr auto kRoutes = table<T>();
  return kRoutes;
}

template <class T>
std::span<const Route<CholeskyPullback>> pullback_routes() {
  static constexpr std::array kRoutes{
      register_pullback_route<T, 4>(), register_pullback_route<T, 8>(),
      register_pullback_route<T, 16>(), register_pullback_route<T, 32>(),
      stepwise_pullback_route<T>()};
  return kRoutes;
}

template std::span<const Route<TriangularSolve>> routes<JAXLINALG_SCALAR>();
template std::span<const Route<CholeskyPullback>> pullback_routes<JAXLINALG_SCALAR>();
template void substitute_by_blocks(const System<JAXLINALG_SCALAR>&, bool, Real<JAXLINALG_SCALAR>,
                                   Real<JAXLINALG_SCALAR>, Stream);

}  // namespace jaxlinalg::cuda::solve
