// The back end's launchers, by name.
#pragma once

#include <optional>
#include <string_view>
#include <utility>

#include "bindings/call.h"
#include "core/problem.h"

namespace jaxlinalg::bindings {

// What a list may spare in its copies, and how its batches share the card.
struct Footprint {
  std::optional<std::size_t> in_place;  // the result that may be the operand, if it has that size
  // Beyond it the operand is not read, and all entries of the first result are equal.
  Triangle triangle = Triangle::kFull;
  // From this order the kernel takes a table on the device, which has the address of each operand
  // and then of each first result. Those need no copies.
  std::int64_t least_order_of_table = INT64_MAX;
  // The share of the card for which a lane is arranged, if it has at most that of the longest's
  // time.
  double side_share = 1;
};

struct Kernel {
  std::string_view name;
  Plan (*plan)(const Call&);
  void (*run)(const Call&, const Addresses&, Workspace, Stream);
  Footprint (*footprint)(const Call&);
};

inline Precision precision(const Call& call) {
  return call.option("precision") != 0 ? Precision::kFast : Precision::kFull;
}

// Throws Unsupported if this back end has no such kernel.
const Kernel& find_kernel(std::string_view name);

// To be called while the module is being loaded.
void add_kernel(const Kernel& kernel);

// A static object of this type adds a kernel to the module. `describe` makes the problem and its
// buffers from a call. `plan` and `run` are found in the namespace of the problem.
template <auto describe>
struct Registration {
  explicit Registration(
      std::string_view name,
      Footprint (*footprint)(const Call&) = [](const Call&) { return Footprint{}; }) {
    add_kernel({name, [](const Call& call) { return plan(describe(call, {}).first); },
                [](const Call& call, const Addresses& at, Workspace workspace, Stream stream) {
                  const auto described = describe(call, at);
                  run(described.first, described.second, workspace, stream);
                },
                footprint});
  }
};

}  // namespace jaxlinalg::bindings
