#include "bindings/layouts.h"

#include "bindings/dlpack.h"

namespace nb = nanobind;

namespace jaxlinalg::bindings {
namespace {

// For the arrays of one library that has DLPack's C exchange API. The three functions tell what
// DLPack has no place for.
class Layouts {
 public:
  Layouts(nb::type_object type, nb::callable is_negated, nb::callable is_conjugated,
          nb::callable current_gpu)
      : type_(type),
        table_(exchange_table(type.attr("__dlpack_c_exchange_api__"))),
        is_negated_(is_negated),
        is_conjugated_(is_conjugated),
        current_gpu_(current_gpu) {}

  // The arguments, with bytes in place of each array. None if one cannot be borrowed.
  nb::object of(nb::handle arguments) const {
    const auto count = static_cast<Py_ssize_t>(nb::len(arguments));
    const nb::object found = nb::steal(PyTuple_New(count));
    if (!found) throw nb::python_error();
    for (Py_ssize_t i = 0; i < count; ++i) {
      nb::object item = arguments[i];
      if (PyObject_TypeCheck(item.ptr(), reinterpret_cast<PyTypeObject*>(type_.ptr()))) {
        item = of_array(item);
        if (item.is_none()) return item;
      }
      PyTuple_SetItem(found.ptr(), i, item.release().ptr());
    }
    return found;
  }

 private:
  nb::object of_array(nb::handle array) const {
    DLTensor tensor;
    if (table_.dltensor_from_py_object_no_sync(array.ptr(), &tensor)) {
      PyErr_Clear();
      return nb::none();
    }
    const auto& [code, bits, lanes] = tensor.dtype;
    const auto& [device_type, device_id] = tensor.device;
    std::vector<std::int64_t> words;
    words.reserve(8 + 2 * tensor.ndim);
    words = {code,
             bits,
             lanes,
             device_type,
             device_id,
             device_type == kDLCUDA ? nb::cast<int>(current_gpu_()) : 0,
             nb::cast<bool>(is_negated_(array)),
             code == kDLComplex && nb::cast<bool>(is_conjugated_(array))};
    words.insert(words.end(), tensor.shape, tensor.shape + tensor.ndim);
    words.insert(words.end(), tensor.strides, tensor.strides + tensor.ndim);
    return nb::bytes(words.data(), words.size() * sizeof words[0]);
  }

  nb::object type_;
  const DLPackExchangeAPI& table_;
  nb::object is_negated_, is_conjugated_, current_gpu_;
};

}  // namespace

void define_layouts(nb::module_& module) {
  nb::class_<Layouts>(module, "Layouts")
      .def(nb::init<nb::type_object, nb::callable, nb::callable, nb::callable>())
      .def("of", &Layouts::of);
}

}  // namespace jaxlinalg::bindings
