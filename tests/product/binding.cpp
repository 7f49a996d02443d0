#include "bindings/ops/binding.h"
#include "tests/product/problem.h"

namespace jaxlinalg::bindings {
namespace {

Triangle triangle(const Call& call, std::string_view option) {
  return static_cast<Triangle>(static_cast<int>(call.option(option)));
}

MatrixProduct::Form form(const Call& call, const std::string& side) {
  std::optional<int> bound;
  if (call.option(side + "_bounded") != 0) bound = static_cast<int>(call.option(side + "_bound"));
  return {call.option(side + "_adjoint") != 0, triangle(call, side + "_triangle"),
          static_cast<std::int64_t>(call.option(side + "_triangle_cols")), bound};
}

// left, right -> result, as in tests/support/product.py
auto product(const Call& call, const Addresses& at) {
  const Item &left = call.operands.at(0), &result = call.results.at(0);
  const MatrixProduct::Form left_form = form(call, "left");
  return std::pair(
      MatrixProduct{dtype(left), call.batch, rows(result), cols(result),
                    left_form.adjoint ? rows(left) : cols(left), left_form, form(call, "right"),
                    call.option("alpha"), call.option("accumulate") != 0, triangle(call, "written"),
                    static_cast<std::int64_t>(call.option("scratch"))},
      MatrixProduct::Buffers{at.operand(0), at.operand(1), at.result(0)});
}

const Registration<product> kProduct("product");

}  // namespace
}  // namespace jaxlinalg::bindings
