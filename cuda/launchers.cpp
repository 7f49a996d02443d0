#include "cuda/launchers.h"

#include <algorithm>
#include <string>

#include "cuda/routes.h"

namespace jaxlinalg::cuda {
namespace {

// Calls `function` with a value of the scalar type.
template <class Function>
auto with_scalar(Dtype dtype, Function function) {
  switch (dtype) {
    case Dtype::kFloat32:
      return function(float{});
    case Dtype::kFloat64:
      return function(double{});
    case Dtype::kComplex64:
      return function(Complex64{});
    default:
      return function(Complex128{});
  }
}

std::string size_name(std::int64_t rows, std::int64_t cols) {
  return std::to_string(rows) + "x" + std::to_string(cols);
}

template <class Problem>
const Route<Problem>& first_fit(std::span<const Route<Problem>> routes, std::int64_t rows,
                                std::int64_t cols) {
  for (const Route<Problem>& route : routes) {
    if (rows <= route.rows && cols <= route.cols) return route;
  }
  throw Unsupported("the GPU kernels take matrices up to " +
                    size_name(routes.back().rows, routes.back().cols) + " of this dtype, got " +
                    size_name(rows, cols));
}

const Route<Cholesky>& find_route(const Cholesky& problem) {
  const auto routes = with_scalar(problem.dtype, []<class T>(T) { return cholesky_routes<T>(); });
  return first_fit(routes, problem.n, problem.n);
}

const Route<Eigh>& find_route(const Eigh& problem) {
  const auto routes = with_scalar(problem.dtype, []<class T>(T) { return eigh_routes<T>(); });
  return first_fit(routes, problem.n, problem.n);
}

Householder as_householder(const Qr& p) {
  const std::int64_t k = std::min(p.rows, p.cols);
  return {p.batch, p.rows, p.cols, k, p.q_cols, std::max(k, p.q_cols)};
}

Householder as_householder(const Geqrf& p) {
  return {p.batch, p.rows, p.cols, std::min(p.rows, p.cols), 0, p.rows};
}

Householder as_householder(const HouseholderProduct& p) {
  return {p.batch, p.rows, p.cols, p.reflectors, std::min(p.rows, p.cols), 0};
}

template <class Problem>
const Route<Householder>& find_route(const Problem& problem) {
  const auto routes = with_scalar(problem.dtype, []<class T>(T) { return qr_routes<T>(); });
  return first_fit(routes, problem.rows, std::max(problem.cols, as_householder(problem).q_cols));
}

template <class Problem>
Plan describe(const Problem& problem) {
  const auto& route = find_route(problem);
  return {std::string(route.algorithm) + " " + size_name(route.rows, route.cols)};
}

}  // namespace

Plan plan(const Cholesky& problem) { return describe(problem); }
Plan plan(const Qr& problem) { return describe(problem); }
Plan plan(const Geqrf& problem) { return describe(problem); }
Plan plan(const HouseholderProduct& problem) { return describe(problem); }
Plan plan(const Eigh& problem) { return describe(problem); }

void run(const Cholesky& problem, const Cholesky::Buffers& buffers, Workspace, Stream stream) {
  find_route(problem).launch({problem, buffers}, stream);
}

void run(const Qr& problem, const Qr::Buffers& buffers, Workspace, Stream stream) {
  find_route(problem).launch(
      {as_householder(problem), {.a = buffers.a, .r = buffers.r, .q = buffers.q}}, stream);
}

void run(const Geqrf& problem, const Geqrf::Buffers& buffers, Workspace, Stream stream) {
  find_route(problem).launch(
      {as_householder(problem), {.a = buffers.a, .tau = buffers.tau, .r = buffers.h}}, stream);
}

void run(const HouseholderProduct& problem, const HouseholderProduct::Buffers& buffers, Workspace,
         Stream stream) {
  find_route(problem).launch(
      {as_householder(problem), {.a = buffers.h, .given_tau = buffers.tau, .q = buffers.q}},
      stream);
}

void run(const Eigh& problem, const Eigh::Buffers& buffers, Workspace, Stream stream) {
  find_route(problem).launch({problem, buffers}, stream);
}

}  // namespace jaxlinalg::cuda
