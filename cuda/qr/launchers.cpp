#include "cuda/common/request.h"
#include "cuda/qr/routes.h"

namespace jaxlinalg::cuda::qr {
namespace {

Request<Householder> request(Dtype dtype, const Householder& p) {
  return {p, with_scalar(dtype, []<class T>(T) { return routes<T>(); }), p.rows,
          std::max(p.cols, p.q_cols)};
}

Request<Householder> request(const Qr& p) {
  const std::int64_t k = std::min(p.rows, p.cols);
  return request(p.dtype,
                 {p.batch, p.rows, p.cols, k, p.q_cols, std::max(k, p.q_cols), p.column_major});
}

Request<Householder> request(const Geqrf& p) {
  return request(p.dtype,
                 {p.batch, p.rows, p.cols, std::min(p.rows, p.cols), 0, p.rows, p.column_major});
}

Request<Householder> request(const HouseholderProduct& p) {
  return request(p.dtype, {p.batch, p.rows, p.cols, p.reflectors, std::min(p.rows, p.cols), 0,
                           p.column_major});
}

}  // namespace
}  // namespace jaxlinalg::cuda::qr

namespace jaxlinalg {

Plan plan(const Qr& problem) { return cuda::qr::request(problem).plan(); }
Plan plan(const Geqrf& problem) { return cuda::qr::request(problem).plan(); }
Plan plan(const HouseholderProduct& problem) { return cuda::qr::request(problem).plan(); }

void run(const Qr& problem, const Qr::Buffers& buffers, Workspace workspace, Stream stream) {
  const cuda::NvtxRange range("qr");
  cuda::qr::request(problem).run({.a = buffers.a, .r = buffers.r, .q = buffers.q}, workspace,
                                 stream);
}

void run(const Geqrf& problem, const Geqrf::Buffers& buffers, Workspace workspace, Stream stream) {
  const cuda::NvtxRange range("geqrf");
  cuda::qr::request(problem).run({.a = buffers.a, .tau = buffers.tau, .r = buffers.h}, workspace,
                                 stream);
}

void run(const HouseholderProduct& problem, const HouseholderProduct::Buffers& buffers,
         Workspace workspace, Stream stream) {
  const cuda::NvtxRange range("householder_product");
  cuda::qr::request(problem).run({.a = buffers.h, .given_tau = buffers.tau, .q = buffers.q},
                                 workspace, stream);
}

}  // namespace jaxlinalg
