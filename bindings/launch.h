// The DLPack entry point: a call that is planned once, then run on any arrays of its shapes.
#pragma once

#include <nanobind/nanobind.h>

namespace jaxlinalg::bindings {

void define_launch(nanobind::module_& module);

}  // namespace jaxlinalg::bindings
