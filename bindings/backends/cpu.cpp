#include "bindings/backends/cpu.h"

#include "cpu/lapack.h"

namespace nb = nanobind;

namespace jaxlinalg::bindings::backend {

void define(nb::module_&) {
  nb::dict capsules;
  for (const char* library : {"scipy.linalg.cython_blas", "scipy.linalg.cython_lapack"}) {
    capsules.update(nb::module_::import_(library).attr("__pyx_capi__"));
  }
  cpu::load_lapack([&](const std::string& name) {
    return nb::cast<nb::capsule>(capsules[name.c_str()]).data();
  });
}

}  // namespace jaxlinalg::bindings::backend
