#include "bindings/list_launch.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "bindings/dlpack.h"
#include "bindings/list.h"

#include JAXLINALG_BACKEND_HEADER

namespace nb = nanobind;

namespace jaxlinalg::bindings {
namespace {

ElementType element_type_of(DLDataType given) {
  for (const ElementType& type : kElementTypes) {
    if (type.dlpack.code == given.code && type.dlpack.bits == given.bits) return type;
  }
  throw std::invalid_argument("no kernel takes an array of this dtype");
}

// The items of a list, borrowed through their library's C exchange API and sorted into kinds. For
// thousands of items, Python would take longer over them than the kernels do.
class ListLaunch {
 public:
  // Throws ValueError unless all are compact matrices with memory, on one device.
  ListLaunch(nb::handle capsule, nb::list items) : table_(exchange_table(capsule)), items_(items) {
    if (!table_) throw std::invalid_argument("not a DLPack exchange API");
    std::map<std::tuple<std::int64_t, std::int64_t, int, int>, std::size_t> known;
    std::vector<std::pair<std::size_t, std::int64_t>> places;
    for (const nb::handle item : items) {
      const DLTensor tensor = borrow(item, places.empty());
      if (tensor.ndim != 2) throw std::invalid_argument("an item is not one matrix");
      const std::tuple key(tensor.shape[0], tensor.shape[1], tensor.dtype.code, tensor.dtype.bits);
      const std::size_t k = known.try_emplace(key, kinds_.size()).first->second;
      if (k == kinds_.size()) {
        kinds_.emplace_back().operand = {element_type_of(tensor.dtype),
                                         {tensor.shape, tensor.shape + 2}};
        firsts_.push_back(places.size());
      }
      places.emplace_back(k, kinds_[k].count++);
      kinds_[k].addresses.push_back(address_of(tensor));
    }
    std::vector<std::int64_t> starts{0};
    for (const Kind& kind : kinds_) starts.push_back(starts.back() + kind.count);
    for (const auto& [k, place] : places) order_.push_back(starts[k] + place);
  }

  // For each kind, the index of its first item and how many it has.
  std::vector<std::pair<std::size_t, std::int64_t>> kinds() const {
    std::vector<std::pair<std::size_t, std::int64_t>> found;
    for (std::size_t k = 0; k < kinds_.size(); ++k) found.emplace_back(firsts_[k], kinds_[k].count);
    return found;
  }

  // Takes each kind's results, which are stacked if it has several items. Gives the bytes of the
  // workspace.
  std::size_t plan(const std::string& kernel, Options options, int padding,
                   const nb::list& results) {
    if (results.size() != kinds_.size() || schedule_)
      throw std::invalid_argument("a list is planned once, with results for each kind");
    for (std::size_t k = 0; k < kinds_.size(); ++k) {
      Kind& kind = kinds_[k];
      const std::size_t arrays = 1 + nb::len(nb::handle(results[k]));
      std::vector<void*> addresses(kind.count * arrays);
      for (std::int64_t i = 0; i < kind.count; ++i) addresses[i * arrays] = kind.addresses[i];
      for (const nb::handle result : results[k]) {
        const DLTensor tensor = borrow(result, false);
        const bool stacked = kind.count > 1;
        if (stacked && (tensor.ndim == 0 || tensor.shape[0] != kind.count))
          throw std::invalid_argument("a result is not stacked");
        kind.results.push_back(
            {element_type_of(tensor.dtype), {tensor.shape + stacked, tensor.shape + tensor.ndim}});
        const std::int64_t step = product(kind.results.back().shape) * tensor.dtype.bits / 8;
        for (std::int64_t i = 0; i < kind.count; ++i)
          addresses[i * arrays + kind.results.size()] = address_of(tensor) + i * step;
      }
      kind.addresses = std::move(addresses);
    }
    schedule_.emplace(find_kernel(kernel),
                      ListCall{std::move(options), Padding{padding}, std::move(kinds_), true});
    return schedule_->workspace_bytes();
  }

  // On the library's current stream.
  void run(nb::handle workspace) {
    const DLTensor memory = borrow(workspace, false);
    Stream stream = nullptr;
    if (table_->current_work_stream(device_.device_type, device_.device_id, &stream))
      throw nb::python_error();
    const ListSchedule& schedule = schedule_.value();
    nb::gil_scoped_release release;
    backend::Scope scope(stream, device_.device_id);
    schedule.run({address_of(memory), static_cast<std::size_t>(memory.shape[0])}, stream);
  }

  // Takes something for each item, kind after kind, to the items' own order.
  nb::list in_order(const nb::list& by_kinds) const {
    if (by_kinds.size() != order_.size()) throw std::invalid_argument("not one for each item");
    nb::list ordered;
    for (const std::int64_t place : order_) ordered.append(by_kinds[place]);
    return ordered;
  }

 private:
  DLTensor borrow(nb::handle array, bool first) {
    DLTensor tensor;
    if (table_->dltensor_from_py_object_no_sync(array.ptr(), &tensor)) throw nb::python_error();
    if (first) device_ = tensor.device;
    const auto address = reinterpret_cast<std::uintptr_t>(address_of(tensor));
    if (!backend::serves(tensor.device.device_type) ||
        tensor.device.device_id != device_.device_id || !tensor.data ||
        !is_compact(tensor, false) || address % std::max(1, tensor.dtype.bits / 8) != 0)
      throw std::invalid_argument("an array is on another device, has no memory or is not compact");
    return tensor;
  }

  const DLPackExchangeAPI* const table_;
  const nb::list items_;  // whose memory it must keep
  DLDevice device_{};
  std::vector<Kind> kinds_;
  std::vector<std::size_t> firsts_;
  std::vector<std::int64_t> order_;
  std::optional<ListSchedule> schedule_;
};

// Each kind is its operand, its results and its count.
std::size_t list_workspace(
    const std::string& kernel, Options options, int padding,
    const std::vector<std::tuple<ShapeAndDtype, std::vector<ShapeAndDtype>, std::int64_t>>& kinds,
    bool portable) {
  ListCall call{std::move(options), Padding{padding}, {}, false};
  for (const auto& [operand, results, count] : kinds)
    call.kinds.push_back({items({operand})[0], items(results), count, {}});
  return ListSchedule(find_kernel(kernel), std::move(call), SIZE_MAX, portable).workspace_bytes();
}

}  // namespace

void define_lists(nb::module_& module) {
  nb::class_<ListLaunch>(module, "ListLaunch")
      .def(nb::init<nb::handle, nb::list>())
      .def("kinds", &ListLaunch::kinds)
      .def("plan", &ListLaunch::plan)
      .def("run", &ListLaunch::run)
      .def("in_order", &ListLaunch::in_order);
  module.def("list_workspace", list_workspace);
}

}  // namespace jaxlinalg::bindings
