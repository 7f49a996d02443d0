// The key under which Python keeps a prepared call, made in a fraction of the time that it takes
// Python to ask the arrays.
#pragma once

#include <nanobind/nanobind.h>

namespace jaxlinalg::bindings {

void define_layouts(nanobind::module_& module);

}  // namespace jaxlinalg::bindings
