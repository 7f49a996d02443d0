// Which SVD kernels serve which sizes. Compiled once for each JAXLINALG_SCALAR.
#include <array>

#include "cuda/svd/blocked.cuh"
#include "cuda/svd/jacobi.cuh"
#include "cuda/svd/polar.cuh"
#include "cuda/svd/routes.h"
#include "cuda/svd/tall_least_squares.cuh"
#include "cuda/svd/tiny.cuh"

namespace jaxlinalg::cuda::svd {
namespace {

// A lane's part of two columns, with their vectors, takes at most 64 registers.
template <class T, int kSize>
constexpr Route<Svd> jacobi_route() {
  constexpr int kLanes = larger<int>(1, kSize * sizeof(T) / 64);
  return planned_route<Svd, Decomposition<T, JacobiRightVectors<T, kSize, kLanes>>>("Jacobi",
                                                                                    kSize);
}

}  // namespace

template <class T>
std::span<const Route<Svd>> routes() {
  static constexpr std::array kRoutes{
      planned_route<Svd, TinyDecomposition<T>>("Jacobi", 4), jacobi_route<T, 8>(),
      jacobi_route<T, 16>(), jacobi_route<T, 32>(),
      planned_route<Svd, Decomposition<T, BlockedRightVectors<T>>>("blocked")};
  return kRoutes;
}

template <class T>
std::span<const Route<Polar>> polar_routes() {
  static constexpr std::array kRoutes{planned_route<Polar, PolarFromSvd<T>>("products")};
  return kRoutes;
}

template <class T>
std::span<const Route<LeastSquares>> least_squares_routes(bool tall) {
  static constexpr std::array kRoutes{
      planned_route<LeastSquares, LeastSquaresFromSvd<T>>("products"),
      planned_route<LeastSquares, TallLeastSquares<T>>("tall")};
  return {&kRoutes[tall], 1};
}

template std::span<const Route<Svd>> routes<JAXLINALG_SCALAR>();
template std::span<const Route<Polar>> polar_routes<JAXLINALG_SCALAR>();
template std::span<const Route<LeastSquares>> least_squares_routes<JAXLINALG_SCALAR>(bool);

}  // namespace jaxlinalg::cuda::svd
