// Stands in for cuda/common/streaming.cuh.
#pragma once

#include "cuda/common/platform.cuh"

namespace jaxlinalg::cuda {

template <class T>
void store_streaming(T* global, const T& value) {
  *global = value;
}

template <class T>
void copy_async_once(T* shared, const T* global, bool wanted) {
  copy_async(shared, global, wanted);
}

}  // namespace jaxlinalg::cuda
