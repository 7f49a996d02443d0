// jaxlinalg._cuda: the GPU kernels. Importing it and planning need neither a GPU nor a driver.
#pragma once

#include <dlpack/dlpack.h>
#include <nanobind/nanobind.h>

#include "cuda/launchers.h"

namespace jaxlinalg::bindings::backend {

using cuda::plan;
using cuda::run;

constexpr bool serves(DLDeviceType device) { return device == kDLCUDA || device == kDLCUDAManaged; }

void copy(void* target, const void* source, std::size_t bytes, Stream stream);

// Makes `device` current, and then restores the device that was.
class Scope {
 public:
  Scope() = default;
  explicit Scope(int device);
  Scope(const Scope&) = delete;
  ~Scope();

 private:
  int previous_ = -1;  // -1 if the device did not change
};

void define(nanobind::module_& module);

}  // namespace jaxlinalg::bindings::backend
