// A call to a kernel, in the one form that both entry points (XLA and DLPack) reduce it to.
#pragma once

#include <dlpack/dlpack.h>

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace jaxlinalg::bindings {

struct ElementType {
  std::string_view name;  // as NumPy spells it
  DLDataType dlpack;
};

inline constexpr ElementType kElementTypes[] = {
    {"float32", {kDLFloat, 32, 1}},     {"float64", {kDLFloat, 64, 1}},
    {"complex64", {kDLComplex, 64, 1}}, {"complex128", {kDLComplex, 128, 1}},
    {"int32", {kDLInt, 32, 1}},         {"uint8", {kDLUInt, 8, 1}},
    {"float16", {kDLFloat, 16, 1}},     {"bfloat16", {kDLBfloat, 16, 1}},
};

inline ElementType element_type(std::string_view name) {
  for (const ElementType& type : kElementTypes) {
    if (type.name == name) return type;
  }
  throw std::invalid_argument("no kernel takes dtype " + std::string(name));
}

// One item of a batch of operands or results.
struct Item {
  ElementType type;
  std::vector<std::int64_t> shape;
  // How many adjacent items of the call's batch each item of this array serves: more than 1 for a
  // shared operand, and 0 for an optional one that is absent.
  std::int64_t repeats = 1;
};

inline const Item kAbsent{{}, {}, 0};

// A double holds every flag, choice, size and real parameter exactly. NaN stands for None.
using Options = std::map<std::string, double, std::less<>>;

struct Call {
  std::int64_t batch = 1;
  std::vector<Item> operands, results;
  Options options;

  double option(std::string_view name) const {
    const auto found = options.find(name);
    if (found == options.end()) throw std::invalid_argument("no option " + std::string(name));
    return found->second;
  }

  std::optional<double> optional(std::string_view name) const {
    const double value = option(name);
    return std::isnan(value) ? std::nullopt : std::optional(value);
  }

  bool has(std::size_t operand) const { return operands.at(operand).repeats > 0; }
};

// Where a call's arrays lie. An array that the call does not have is null.
struct Addresses {
  std::span<void* const> operands, results;
  void* const* table = nullptr;  // see Footprint

  const void* operand(std::size_t i) const { return i < operands.size() ? operands[i] : nullptr; }

  template <typename T = void>
  T* result(std::size_t i) const {
    return static_cast<T*>(i < results.size() ? results[i] : nullptr);
  }
};

}  // namespace jaxlinalg::bindings
