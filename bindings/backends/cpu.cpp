#include "bindings/backends/cpu.h"

#include "cpu/lapack.h"

namespace nb = nanobind;

namespace jaxlinalg::bindings::backend {

void define(nb::module_&) {
  const nb::object capsules =
      nb::module_::import_("scipy.linalg.cython_lapack").attr("__pyx_capi__");
  cpu::load_lapack([&](const std::string& name) {
    return nb::cast<nb::capsule>(capsules[name.c_str()]).data();
  });
}

}  // namespace jaxlinalg::bindings::backend
