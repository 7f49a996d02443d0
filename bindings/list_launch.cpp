#include "bindings/list_launch.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <unordered_map>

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

struct Likeness {
  std::int64_t rows, cols;
  int code, bits;

  bool operator==(const Likeness&) const = default;

  struct Hash {
    std::size_t operator()(const Likeness& x) const { return x.rows << 20 ^ x.cols; }
  };
};

// The items of a list, borrowed through their library's C exchange API and sorted into kinds. For
// thousands of items, Python would take longer over them than the kernels do.
class ListLaunch {
 public:
  // Throws ValueError unless all are compact matrices with memory, on one device.
  ListLaunch(nb::handle capsule, nb::list items) : table_(exchange_table(capsule)), items_(items) {
    std::unordered_map<Likeness, std::size_t, Likeness::Hash> known;
    std::size_t index = 0;
    for (const nb::handle item : items) {
      const DLTensor tensor = borrow(item, index == 0);
      if (tensor.ndim != 2) throw std::invalid_argument("an item is not one matrix");
      const Likeness key{tensor.shape[0], tensor.shape[1], tensor.dtype.code, tensor.dtype.bits};
      const std::size_t k = known.try_emplace(key, kinds_.size()).first->second;
      if (k == kinds_.size()) {
        kinds_.emplace_back().operand = {element_type_of(tensor.dtype),
                                         {tensor.shape, tensor.shape + 2}};
        indices_.emplace_back();
      }
      ++kinds_[k].count;
      kinds_[k].addresses.push_back(address_of(tensor));
      indices_[k].push_back(index++);
    }
  }

  // The rows, columns, dtype and number of items of each.
  nb::list kinds() const {
    nb::list found;
    for (const Kind& kind : kinds_) {
      const auto& [type, shape, repeats] = kind.operand;
      found.append(nb::make_tuple(shape[0], shape[1], type.name, kind.count));
    }
    return found;
  }

  bool has_complex() const {
    return std::ranges::any_of(
        kinds_, [](const Kind& kind) { return kind.operand.type.dlpack.code == kDLComplex; });
  }

  // Takes each kind's results, with those of its items joined along their first axis. Several that
  // have none make a vector. Gives the bytes of the workspace.
  std::size_t plan(const std::string& kernel, Options options, int padding, std::vector<int> ranks,
                   const nb::list& joined) {
    if (joined.size() != kinds_.size() || schedule_)
      throw std::invalid_argument("a list is planned once, with results for each kind");
    const std::size_t arrays = 1 + ranks.size();
    for (std::size_t k = 0; k < kinds_.size(); ++k) {
      Kind& kind = kinds_[k];
      std::vector<void*> addresses(kind.count * arrays);
      for (std::int64_t i = 0; i < kind.count; ++i) addresses[i * arrays] = kind.addresses[i];
      for (std::size_t j = 0; j < ranks.size(); ++j) {
        const DLTensor tensor = borrow(nb::object(joined[k][j]), false);
        std::vector<std::int64_t> shape(tensor.shape,
                                        tensor.shape + std::min(ranks[j], tensor.ndim));
        if (!shape.empty()) shape[0] /= kind.count;
        if (product(shape) * kind.count != product({tensor.shape, tensor.shape + tensor.ndim}))
          throw std::invalid_argument("a result is not joined");
        const std::int64_t step = product(shape) * tensor.dtype.bits / 8;
        for (std::int64_t i = 0; i < kind.count; ++i)
          addresses[i * arrays + 1 + j] = address_of(tensor) + i * step;
        first_sides_.push_back(shape.empty() ? -1 : shape[0]);
        kind.results.push_back({element_type_of(tensor.dtype), std::move(shape)});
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
    if (table_.current_work_stream(device_.device_type, device_.device_id, &stream))
      throw nb::python_error();
    const ListSchedule& schedule = schedule_.value();
    nb::gil_scoped_release release;
    backend::Scope scope(stream, device_.device_id);
    schedule.run({address_of(memory), static_cast<std::size_t>(memory.shape[0])}, stream);
  }

  // For each result a list with each item's, by split(joined, sides) or, for numbers,
  // unbind(joined).
  nb::list split(const nb::list& joined, nb::handle split, nb::handle unbind) const {
    const std::size_t each = first_sides_.size() / indices_.size();
    nb::list results;
    for (std::size_t j = 0; j < each; ++j) {
      const auto ordered = nb::steal<nb::list>(PyList_New(items_.size()));
      if (!ordered.is_valid()) throw nb::python_error();
      for (std::size_t k = 0; k < indices_.size(); ++k) {
        const nb::object whole = joined[k][j];
        const std::size_t count = indices_[k].size();
        const std::int64_t side = first_sides_[k * each + j];
        const nb::tuple parts(count == 1 ? nb::make_tuple(whole)
                              : side < 0 ? unbind(whole)
                                         : split(whole, nb::make_tuple(side) * nb::int_(count)));
        if (parts.size() != count) throw std::invalid_argument("not a part for each item");
        for (std::size_t i = 0; i < count; ++i)
          PyList_SetItem(ordered.ptr(), indices_[k][i], parts[i].inc_ref().ptr());
      }
      results.append(ordered);
    }
    return results;
  }

 private:
  DLTensor borrow(nb::handle array, bool first) {
    DLTensor tensor;
    if (table_.dltensor_from_py_object_no_sync(array.ptr(), &tensor)) throw nb::python_error();
    if (first) device_ = tensor.device;
    const auto address = reinterpret_cast<std::uintptr_t>(address_of(tensor));
    if (!backend::serves(tensor.device.device_type) ||
        tensor.device.device_id != device_.device_id || !tensor.data ||
        !is_compact(tensor, false) || address % std::max(1, tensor.dtype.bits / 8) != 0)
      throw std::invalid_argument("an array is on another device, has no memory or is not compact");
    return tensor;
  }

  const DLPackExchangeAPI& table_;
  const nb::list items_;  // whose memory it must keep
  DLDevice device_{};
  std::vector<Kind> kinds_;
  std::vector<std::vector<std::size_t>> indices_;  // of each kind's items
  std::vector<std::int64_t> first_sides_;          // of each kind's results, or -1 for a number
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
      .def("has_complex", &ListLaunch::has_complex)
      .def("plan", &ListLaunch::plan)
      .def("run", &ListLaunch::run)
      .def("split", &ListLaunch::split);
  module.def("list_workspace", list_workspace);
}

}  // namespace jaxlinalg::bindings
