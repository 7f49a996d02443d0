#include "bindings/backends/emulator.h"

#include <nanobind/stl/string.h>

#include "tests/emulator/emulator.h"

namespace nb = nanobind;

namespace jaxlinalg::bindings::backend {

void define(nb::module_& module) {
  module.def(
      "configure",
      [](bool reverse_order, int capability, std::size_t shared_bytes,
         const std::string& preferred_route, int multiprocessors, bool cooperative_launches) {
        Scope scope(nullptr);
        emulator::configure(reverse_order, capability, shared_bytes, preferred_route,
                            multiprocessors, cooperative_launches);
      },
      nb::arg("reverse_order"), nb::arg("capability"), nb::arg("shared_bytes"),
      nb::arg("preferred_route"), nb::arg("multiprocessors"), nb::arg("cooperative_launches"),
      nb::call_guard<nb::gil_scoped_release>());
  module.def("block_barriers", emulator::block_barriers);
  module.def("launches", emulator::launches);
}

}  // namespace jaxlinalg::bindings::backend
