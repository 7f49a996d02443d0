// The extension module of one back end, which CMake names in JAXLINALG_BACKEND_HEADER. That header
// declares, in jaxlinalg::bindings::backend:
//   serves      whether its launchers work on the memory of a DLPack device type
//   copy        copies within that memory, in the order of a stream
//   Scope       readies the calling thread for a launch on a stream of the given or current device
//   kTakesLists whether it has core/list.h
//   define      adds the back end's own functions to the module
#include <nanobind/nanobind.h>

#include "bindings/launch.h"
#include "bindings/layouts.h"
#include "bindings/list_launch.h"
#include "bindings/xla.h"
#include "core/problem.h"

#include JAXLINALG_BACKEND_HEADER

namespace nb = nanobind;

NB_MODULE(JAXLINALG_MODULE, module) {
  namespace bindings = jaxlinalg::bindings;

  // The frameworks' registries keep cached launches alive past the interpreter's end.
  nb::set_leak_warnings(false);
  nb::register_exception_translator([](const std::exception_ptr& exception, void*) {
    try {
      std::rethrow_exception(exception);
    } catch (const jaxlinalg::Unsupported& error) {
      PyErr_SetString(PyExc_NotImplementedError, error.what());
    }
  });
  bindings::define_launch(module);
  bindings::define_layouts(module);
  if constexpr (bindings::backend::kTakesLists) bindings::define_lists(module);
  module.attr("xla_handler") = nb::capsule(bindings::xla_handler());
  bindings::backend::define(module);
}
