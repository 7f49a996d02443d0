#include "cuda/common/request.h"
#include "cuda/gemm/product.cuh"
#include "tests/product/problem.h"

namespace jaxlinalg {
namespace {

using cuda::BumpAllocator;
using cuda::Matrices;

// A factor that is `rows` x `cols` once any adjoint is taken.
template <class T>
cuda::gemm::Factor<T> factor(const void* data, const MatrixProduct::Form& form, std::int64_t rows,
                             std::int64_t cols) {
  return {Matrices<const T>::compact(data, form.adjoint ? cols : rows, form.adjoint ? rows : cols),
          form.adjoint, form.triangle, form.triangle_cols,
          form.bound.value_or(cuda::gemm::kUnbounded)};
}

}  // namespace

Plan plan(const MatrixProduct& p) {
  BumpAllocator allocator(nullptr, p.batch);
  cuda::with_scalar(p.dtype, [&]<class T>(T) { allocator.take<T>(1, p.scratch); });
  return {"tiles", allocator.bytes_per_matrix()};
}

void run(const MatrixProduct& p, const MatrixProduct::Buffers& buffers, Workspace workspace,
         Stream stream) {
  cuda::require_workspace(workspace, p.batch * plan(p).workspace_per_matrix);
  cuda::with_scalar(p.dtype, [&]<class T>(T) {
    cuda::gemm::multiply(
        cuda::gemm::Product<T>{p.batch, p.rows, p.cols, p.depth,
                               factor<T>(buffers.left, p.left, p.rows, p.depth),
                               factor<T>(buffers.right, p.right, p.depth, p.cols),
                               Matrices<T>::compact(buffers.result, p.rows, p.cols),
                               static_cast<cuda::Real<T>>(p.alpha), p.accumulate, p.written,
                               BumpAllocator(workspace.data, p.batch).take<T>(1, p.scratch)},
        stream);
  });
}

}  // namespace jaxlinalg
