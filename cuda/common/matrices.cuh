// A batch of row-major matrices in global memory, and the workspace that such batches are cut from.
#pragma once

#include <concepts>
#include <numeric>

#include "cuda/common/scalar.cuh"

namespace jaxlinalg::cuda {

template <class T>
struct Matrices {
  T* data = nullptr;
  std::int64_t stride = 0, batch_stride = 0;  // between rows and between matrices, in elements

  using Untyped = std::conditional_t<std::is_const_v<T>, const void, void>;

  static Matrices compact(Untyped* data, std::int64_t rows, std::int64_t cols) {
    return {static_cast<T*>(data), cols, rows * cols};
  }

  __host__ __device__ T& operator()(std::int64_t matrix, std::int64_t row, std::int64_t col) const {
    return data[matrix * batch_stride + row * stride + col];
  }

  // The part of each matrix that has this corner.
  __host__ __device__ Matrices from(std::int64_t row, std::int64_t col) const {
    return {data + row * stride + col, stride, batch_stride};
  }

  template <std::same_as<const T> Constant>
  __host__ __device__ operator Matrices<Constant>() const {
    return {data, stride, batch_stride};
  }
};

// Hands out aligned batches one after the other. Without memory it only counts.
class BumpAllocator {
 public:
  BumpAllocator(void* memory, std::int64_t batch)
      : memory_(static_cast<char*>(memory)), batch_(batch) {}

  template <class T>
  Matrices<T> take(std::int64_t rows, std::int64_t cols) {
    const std::int64_t stride = round_up(cols, 16 / std::gcd(16, sizeof(T)));
    T* const data = memory_ ? reinterpret_cast<T*>(memory_ + batch_ * bytes_per_matrix_) : nullptr;
    bytes_per_matrix_ += rows * stride * sizeof(T);
    return {data, stride, rows * stride};
  }

  // Goes past all that `other`, which began at the same place, has handed out.
  void pass(const BumpAllocator& other) {
    bytes_per_matrix_ = larger(bytes_per_matrix_, other.bytes_per_matrix_);
  }

  std::size_t bytes_per_matrix() const { return bytes_per_matrix_; }

 private:
  char* memory_;
  std::int64_t batch_;
  std::size_t bytes_per_matrix_ = 0;
};

}  // namespace jaxlinalg::cuda
