#include "bindings/backends/cpu.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "cpu/lanes/routes.h"
#include "cpu/lapack.h"
#include "cpu/parallel.h"

namespace nb = nanobind;

namespace jaxlinalg::bindings::backend {

void define(nb::module_& module) {
  nb::dict capsules;
  for (const char* library : {"scipy.linalg.cython_blas", "scipy.linalg.cython_lapack"}) {
    capsules.update(nb::module_::import_(library).attr("__pyx_capi__"));
  }
  cpu::load_lapack([&](const std::string& name) {
    return nb::cast<nb::capsule>(capsules[name.c_str()]).data();
  });
  module.def("set_thread_limit", cpu::set_thread_limit);
  module.def("instruction_sets", cpu::lanes::instruction_sets);
  module.def("use_instruction_set", cpu::lanes::use_instruction_set);
}

}  // namespace jaxlinalg::bindings::backend
