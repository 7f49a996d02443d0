// The DLPack entry point for lists, and the plan of XLA's.
#pragma once

#include <nanobind/nanobind.h>

namespace jaxlinalg::bindings {

void define_lists(nanobind::module_& module);

}  // namespace jaxlinalg::bindings
