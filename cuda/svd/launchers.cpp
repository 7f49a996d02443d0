#include "cuda/common/request.h"
#include "cuda/svd/routes.h"

namespace jaxlinalg::cuda::svd {
namespace {

Request<Svd> request(const Svd& p) {
  const std::int64_t k = std::min(p.rows, p.cols);
  return {p, with_scalar(p.dtype, []<class T>(T) { return routes<T>(); }), k, k};
}

Request<Polar> request(const Polar& p) {
  return {p, with_scalar(p.dtype, []<class T>(T) { return polar_routes<T>(); }), 1, 1};
}

Request<LeastSquares> request(const LeastSquares& p) {
  const bool tall = p.rows >= p.cols && !p.inverts;
  return {p, with_scalar(p.dtype, [&]<class T>(T) { return least_squares_routes<T>(tall); }), 1, 1};
}

// Under the name of the route that its decomposition takes.
template <class Problem>
Plan plan_from_svd(const Problem& p) {
  Plan planned = request(p).plan();
  planned.route = plan(Svd{p.dtype, p.batch, p.rows, p.cols, Svd::Vectors::kReduced, false}).route;
  return planned;
}

}  // namespace
}  // namespace jaxlinalg::cuda::svd

namespace jaxlinalg {

Plan plan(const Svd& problem) { return cuda::svd::request(problem).plan(); }
Plan plan(const Polar& problem) { return cuda::svd::plan_from_svd(problem); }
Plan plan(const LeastSquares& problem) { return cuda::svd::plan_from_svd(problem); }

void run(const Svd& problem, const Svd::Buffers& buffers, Workspace workspace, Stream stream) {
  const cuda::NvtxRange range("svd");
  cuda::svd::request(problem).run(buffers, workspace, stream);
}

void run(const Polar& problem, const Polar::Buffers& buffers, Workspace workspace, Stream stream) {
  const cuda::NvtxRange range("polar");
  cuda::svd::request(problem).run(buffers, workspace, stream);
}

void run(const LeastSquares& problem, const LeastSquares::Buffers& buffers, Workspace workspace,
         Stream stream) {
  const cuda::NvtxRange range("least squares");
  cuda::svd::request(problem).run(buffers, workspace, stream);
}

}  // namespace jaxlinalg
