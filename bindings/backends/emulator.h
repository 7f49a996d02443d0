// jaxlinalg._emulator, for tests only: the CUDA sources compiled for the host, on host memory.
#pragma once

#include <nanobind/nanobind.h>

#include <mutex>

#include "bindings/backends/host.h"

namespace jaxlinalg::bindings::backend {

// There is one emulated device, and it runs one call at a time.
class Scope : DefaultFloatingPoint {
 public:
  explicit Scope(Stream, int /*device*/ = 0) {}

 private:
  static inline std::mutex device_;
  std::lock_guard<std::mutex> lock_{device_};
};

constexpr bool kTakesLists = true;

void define(nanobind::module_& module);

}  // namespace jaxlinalg::bindings::backend
