#include "core/eigh.h"

#include "bindings/ops/binding.h"

namespace jaxlinalg::bindings {
namespace {

// a -> values[, vectors[, info]]
auto eigh(const Call& call, const Addresses& at) {
  const Item& a = call.operands.at(0);
  const bool upper = call.option("UPLO") != 0, vectors = call.results.size() > 1;
  return std::pair(
      Eigh{dtype(a), precision(call), call.batch, rows(a), upper, is_set(call, "symmetrize"),
           vectors, is_set(call, "column_major")},
      Eigh::Buffers{at.operand(0), at.result(0), at.result(1), at.result<std::int32_t>(2)});
}

const Registration<eigh> kEigh("eigh", [](const Call& call) {
  return call.results.size() > 1 ? Footprint{1} : Footprint{};
});

}  // namespace
}  // namespace jaxlinalg::bindings
