#include "cuda/nn/fourier_features.h"

#include "cuda/nn/elements.cuh"
#include "cuda/nn/flat_grid.cuh"

namespace jaxlinalg::cuda::nn {
namespace {

struct Task : FourierFeatures {
  Buffers buffers;

  __host__ __device__ std::int64_t angles() const { return coordinates * frequencies; }
  __host__ __device__ std::int64_t jobs() const { return larger(angles(), n); }
};

// Thread j of a row writes the sine and cosine of angle j, and copies column j.
template <class T>
__global__ void __launch_bounds__(kFlatBlock) fourier_features_kernel(Task task) {
  const auto [row, j] = divide(flat_index(), task.jobs());
  if (row >= task.rows) return;
  const T* const x = static_cast<const T*>(task.buffers.x) + row * task.n;
  T* const y = static_cast<T*>(task.buffers.y) + row * (task.n + 2 * task.angles());
  if (j < task.n) y[j < task.coordinates ? j : j + 2 * task.angles()] = x[j];
  if (j >= task.angles()) return;
  const auto [coordinate, exponent] = divide(j, task.frequencies);
  // The product is exact, and sincosf reduces any argument exactly.
  const float power = from_high_word<float>(static_cast<int>(127 + exponent) << 23);
  float sine, cosine;
  sincosf(widen(x[coordinate]) * power, &sine, &cosine);
  y[task.coordinates + j] = narrow<T>(sine);
  y[task.coordinates + task.angles() + j] = narrow<T>(cosine);
}

}  // namespace

Plan plan(const FourierFeatures&) { return {"elementwise"}; }

void run(const FourierFeatures& problem, const FourierFeatures::Buffers& buffers, Workspace,
         Stream stream) {
  const Task task{problem, buffers};
  with_element(problem.element, [&]<class T>(T) {
    launch<fourier_features_kernel<T>>(flat_grid(task.rows * task.jobs()), stream, task);
  });
}

}  // namespace jaxlinalg::cuda::nn
