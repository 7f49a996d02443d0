// jaxlinalg._cuda: the GPU kernels. Importing it and planning need neither a GPU nor a driver.
#pragma once

#include <dlpack/dlpack.h>
#include <nanobind/nanobind.h>

#include "core/problem.h"

namespace jaxlinalg::bindings::backend {

constexpr bool serves(DLDeviceType device) { return device == kDLCUDA || device == kDLCUDAManaged; }

void copy(void* target, const void* source, std::size_t bytes, Stream stream);

// Makes `device` current until it ends. With -1, the current one stays.
class DeviceScope {
 public:
  explicit DeviceScope(int device);
  DeviceScope(const DeviceScope&) = delete;
  ~DeviceScope();

 private:
  int previous_ = -1;  // -1 if the device did not change
};

// Also tells the launchers what of the device `stream` may use.
struct Scope : DeviceScope {
  explicit Scope(Stream stream, int device = -1);
};

constexpr bool kTakesLists = true;

void define(nanobind::module_& module);

}  // namespace jaxlinalg::bindings::backend
