// The back end's launchers, by name.
#pragma once

#include <string_view>

#include "bindings/call.h"
#include "core/problems.h"

namespace jaxlinalg::bindings {

struct Kernel {
  std::string_view name;
  Plan (*plan)(const Call&);
  void (*run)(const Call&, const Addresses&, Workspace, Stream);
};

inline Precision precision(const Call& call) {
  return call.option("precision") != 0 ? Precision::kFast : Precision::kFull;
}

const Kernel& find_kernel(std::string_view name);

// For kernels that only some back ends have. To be called while the module is being loaded.
void add_kernel(const Kernel& kernel);

}  // namespace jaxlinalg::bindings
