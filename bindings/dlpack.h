// Arrays as Python describes and lends them.
#pragma once

#include <nanobind/nanobind.h>

#include <numeric>

#include "bindings/call.h"

namespace jaxlinalg::bindings {

using ShapeAndDtype = std::pair<std::vector<std::int64_t>, std::string>;

inline std::vector<Item> items(const std::vector<ShapeAndDtype>& specs) {
  std::vector<Item> result;
  for (const auto& [shape, dtype] : specs) result.push_back({element_type(dtype), shape});
  return result;
}

inline std::int64_t product(std::span<const std::int64_t> shape) {
  return std::accumulate(shape.begin(), shape.end(), std::int64_t{1}, std::multiplies<>());
}

// With `transposed`, its matrices are column-major.
inline bool is_compact(const DLTensor& tensor, bool transposed) {
  if (!tensor.strides) return true;
  std::int64_t stride = 1;
  for (int i = 0; i < tensor.ndim; ++i) {
    const int axis = tensor.ndim - 1 - (transposed && i < 2 && tensor.ndim > 1 ? 1 - i : i);
    if (tensor.shape[axis] != 1 && tensor.strides[axis] != stride) return false;
    stride *= tensor.shape[axis];
  }
  return true;
}

// The table of DLPack's C exchange API in `capsule`.
inline const DLPackExchangeAPI& exchange_table(nanobind::handle capsule) {
  auto* header = static_cast<DLPackExchangeAPIHeader*>(
      PyCapsule_GetPointer(capsule.ptr(), "dlpack_exchange_api"));
  if (!header) throw nanobind::python_error();
  while (header && header->version.major != DLPACK_MAJOR_VERSION) header = header->prev_api;
  const auto* table = reinterpret_cast<const DLPackExchangeAPI*>(header);
  if (!table || !table->dltensor_from_py_object_no_sync)
    throw std::invalid_argument("not a DLPack exchange API that lends arrays");
  return *table;
}

inline char* address_of(const DLTensor& tensor) {
  return static_cast<char*>(tensor.data) + tensor.byte_offset;
}

}  // namespace jaxlinalg::bindings
