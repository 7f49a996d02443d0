// jaxlinalg._cpu: vectorised kernels for small matrices, and SciPy's LAPACK.
#pragma once

#include <nanobind/nanobind.h>

#include "bindings/backends/host.h"

namespace jaxlinalg::bindings::backend {

struct Scope : DefaultFloatingPoint {
  explicit Scope(Stream, int /*device*/ = 0) {}
};

constexpr bool kTakesLists = false;

void define(nanobind::module_& module);

}  // namespace jaxlinalg::bindings::backend
