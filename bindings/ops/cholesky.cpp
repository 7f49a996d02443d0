#include "core/cholesky.h"

#include "bindings/ops/binding.h"

namespace jaxlinalg::bindings {
namespace {

// a -> factor[, info]
auto cholesky(const Call& call, const Addresses& at) {
  const Item& a = call.operands.at(0);
  const bool partial = is_set(call, "partial");
  if (partial && (call.results.size() < 2 || (at.operand(0) && at.operand(0) == at.result(0)))) {
    throw std::invalid_argument("a partial factor needs info, and cannot overwrite its input");
  }
  return std::pair(
      Cholesky{dtype(a), precision(call), call.batch, rows(a), call.option("upper") != 0,
               is_set(call, "symmetrize"), is_set(call, "column_major"), partial},
      Cholesky::Buffers{at.operand(0), at.result(0), at.result<std::int32_t>(1), at.table});
}

Footprint footprint(const Call& call) {
  const Cholesky p = cholesky(call, {}).first;
  if (p.symmetrize || p.column_major || p.partial) return {};
  return {0, p.upper ? Triangle::kUpper : Triangle::kLower, Cholesky::Buffers::kLeastOrderOfTable};
}

const Registration<cholesky> kCholesky("cholesky", footprint);

}  // namespace
}  // namespace jaxlinalg::bindings
