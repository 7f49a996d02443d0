#include "bindings/launch.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <array>

#include "bindings/dlpack.h"
#include "bindings/kernels.h"

#include JAXLINALG_BACKEND_HEADER

namespace nb = nanobind;

namespace jaxlinalg::bindings {
namespace {

constexpr std::size_t kMaxArrays = 16;

// `repeats` has an entry for each operand that the kernel knows, absent ones included, or none.
std::vector<Item> spread(std::vector<Item> given, const std::vector<std::int64_t>& repeats) {
  if (repeats.empty()) return given;
  std::vector<Item> all;
  std::size_t next = 0;
  for (const std::int64_t count : repeats) {
    all.push_back(count > 0 ? given.at(next++) : kAbsent);
    all.back().repeats = count;
  }
  return all;
}

// Both ways to run take the operands that are present, the results and, if the plan asks for one,
// the workspace. An operand that is updated in place comes again among the results.
class Launch {
 public:
  Launch(std::string function, const std::string& kernel, std::int64_t batch,
         const std::vector<ShapeAndDtype>& operands, const std::vector<ShapeAndDtype>& results,
         Options options, const std::vector<std::int64_t>& repeats)
      : function_(std::move(function)),
        kernel_(find_kernel(kernel)),
        call_{batch, spread(items(operands), repeats), items(results), std::move(options)},
        plan_(kernel_.plan(call_)) {
    std::size_t slot = 0;
    for (const auto* group : {&call_.operands, &call_.results}) {
      for (const Item& item : *group) {
        if (item.repeats > 0) {
          expected_.push_back({item.type, batch / item.repeats * product(item.shape), slot});
        }
        ++slot;
      }
    }
    if (const std::int64_t bytes = plan_.workspace_per_matrix) {
      expected_.push_back({element_type("uint8"), batch * bytes, slot++});
    }
    require(slot <= kMaxArrays, "too many arrays for one kernel");
  }

  const std::string& route() const { return plan_.route; }
  std::size_t workspace_per_matrix() const { return plan_.workspace_per_matrix; }

  std::size_t portable_workspace_per_matrix() const {
    return std::max(plan_.workspace_per_matrix, plan_.fallback_workspace_per_matrix);
  }

  // Borrows the arrays through their library's C exchange API, and runs on its current stream.
  template <typename Array>
  void run_exchanged(const DLPackExchangeAPI& table, std::size_t count, Array array) const {
    const Placed placed = place(count, [&](std::size_t i) {
      DLTensor tensor;
      if (table.dltensor_from_py_object_no_sync(array(i).ptr(), &tensor)) throw nb::python_error();
      return tensor;
    });
    Stream stream = nullptr;
    if (table.current_work_stream(placed.device.device_type, placed.device.device_id, &stream)) {
      throw nb::python_error();
    }
    start(placed, stream);
  }

  // Takes anything that offers `__dlpack__`, and DLPack capsules.
  void run(const std::vector<nb::ndarray<nb::ro>>& arrays, std::uintptr_t stream) const {
    const Placed placed = place(arrays.size(), [&](std::size_t i) {
      const auto& array = arrays[i];
      return DLTensor{
          .data = const_cast<void*>(array.data()),
          .device = {static_cast<DLDeviceType>(array.device_type()), array.device_id()},
          .ndim = static_cast<std::int32_t>(array.ndim()),
          .dtype = {array.dtype().code, array.dtype().bits, array.dtype().lanes},
          .shape = const_cast<std::int64_t*>(array.shape_ptr()),
          .strides = const_cast<std::int64_t*>(array.stride_ptr()),
          .byte_offset = 0,
      };
    });
    start(placed, reinterpret_cast<Stream>(stream));
  }

 private:
  struct Expected {
    ElementType type;
    std::int64_t elements;
    std::size_t slot;  // among the addresses, where an absent operand leaves a null
  };

  struct Placed {
    std::array<void*, kMaxArrays> addresses;
    DLDevice device;
  };

  void require(bool condition, const char* complaint) const {
    if (!condition) throw std::invalid_argument(function_ + ": " + complaint);
  }

  // Collects the arrays' addresses, and checks that the kernel will stay inside each.
  template <typename Borrow>
  Placed place(std::size_t count, Borrow borrow) const {
    require(count == expected_.size(), "the number of arrays is not the planned one");
    Placed placed{};
    for (std::size_t i = 0; i < count; ++i) {
      const DLTensor tensor = borrow(i);
      const auto& [type, elements, slot] = expected_[i];
      if (i == 0) placed.device = tensor.device;
      require(backend::serves(tensor.device.device_type) &&
                  tensor.device.device_id == placed.device.device_id,
              "an array is on the wrong device");
      require(tensor.dtype.code == type.dlpack.code && tensor.dtype.bits == type.dlpack.bits &&
                  product({tensor.shape, tensor.shape + tensor.ndim}) == elements,
              "an array does not have the planned dtype and size");
      // A kernel sees only memory. To pass it column-major matrices is to pass their transposes.
      require(tensor.data && (is_compact(tensor, false) || is_compact(tensor, true)),
              "an array is not compact, or has no memory");
      placed.addresses[slot] = address_of(tensor);
      // The kernels load a complex number in one access.
      const auto address = reinterpret_cast<std::uintptr_t>(placed.addresses[slot]);
      require(tensor.device.device_type == kDLCPU || address % (type.dlpack.bits / 8) == 0,
              "an array's address is not a multiple of its element size");
    }
    return placed;
  }

  void start(const Placed& placed, Stream stream) const {
    const std::span<void* const> all(placed.addresses);
    const std::size_t operands = call_.operands.size(), results = call_.results.size();
    Workspace workspace;
    if (plan_.workspace_per_matrix) {
      workspace = {all[operands + results], call_.batch * plan_.workspace_per_matrix};
    }
    nb::gil_scoped_release release;
    backend::Scope scope(stream, placed.device.device_id);
    kernel_.run(call_, {all.first(operands), all.subspan(operands, results)}, workspace, stream);
  }

  std::string function_;
  const Kernel& kernel_;
  Call call_;
  Plan plan_;
  std::vector<Expected> expected_;
};

// A whole call, from its arguments to its results. An array's *place* counts what the allocators
// make from 0 up, and the arguments from -1 down.
class BoundLaunch {
 public:
  BoundLaunch(Launch launch, nb::handle capsule, std::vector<nb::object> allocators,
              std::vector<int> arrays, std::vector<int> results)
      : launch_(std::move(launch)),
        table_(exchange_table(capsule)),
        allocators_(std::move(allocators)),
        arrays_(std::move(arrays)),
        results_(std::move(results)) {}

  nb::list call(nb::handle arguments) const {
    std::array<nb::object, kMaxArrays> made;
    for (std::size_t i = 0; i < allocators_.size(); ++i) made.at(i) = allocators_[i]();
    const auto at = [&](int place) -> nb::object {
      return place < 0 ? nb::object(arguments[-1 - place]) : made.at(place);
    };
    launch_.run_exchanged(table_, arrays_.size(), [&](std::size_t i) { return at(arrays_[i]); });
    nb::list results;
    for (const int place : results_) results.append(at(place));
    return results;
  }

 private:
  Launch launch_;
  const DLPackExchangeAPI& table_;
  std::vector<nb::object> allocators_;
  std::vector<int> arrays_, results_;
};

}  // namespace

void define_launch(nb::module_& module) {
  nb::class_<Launch>(module, "Launch")
      .def(
          nb::init<std::string, const std::string&, std::int64_t, const std::vector<ShapeAndDtype>&,
                   const std::vector<ShapeAndDtype>&, Options, const std::vector<std::int64_t>&>(),
          nb::arg("function"), nb::arg("kernel"), nb::arg("batch"), nb::arg("operands"),
          nb::arg("results"), nb::arg("options"), nb::arg("repeats") = std::vector<std::int64_t>())
      .def_prop_ro("route", &Launch::route)
      .def_prop_ro("workspace_per_matrix", &Launch::workspace_per_matrix)
      .def_prop_ro("portable_workspace_per_matrix", &Launch::portable_workspace_per_matrix)
      .def("run", &Launch::run)
      .def("bind", [](const Launch& launch, nb::handle capsule, std::vector<nb::object> allocators,
                      std::vector<int> arrays, std::vector<int> results) {
        return BoundLaunch(launch, capsule, allocators, arrays, results);
      });
  nb::class_<BoundLaunch>(module, "BoundLaunch").def("call", &BoundLaunch::call);
}

}  // namespace jaxlinalg::bindings
