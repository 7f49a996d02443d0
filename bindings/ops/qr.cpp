#include "core/qr.h"

#include "bindings/ops/binding.h"

namespace jaxlinalg::bindings {
namespace {

// a -> [q, ]r
auto qr(const Call& call, const Addresses& at) {
  const Item& a = call.operands.at(0);
  const bool with_q = call.results.size() > 1;
  const std::int64_t q_cols = with_q ? cols(call.results[0]) : 0;
  return std::pair(
      Qr{dtype(a), call.batch, rows(a), cols(a), q_cols, is_set(call, "column_major")},
      Qr::Buffers{at.operand(0), with_q ? at.result(0) : nullptr, at.result(with_q ? 1 : 0)});
}

// a -> h, tau
auto geqrf(const Call& call, const Addresses& at) {
  const Item& a = call.operands.at(0);
  return std::pair(Geqrf{dtype(a), call.batch, rows(a), cols(a), is_set(call, "column_major")},
                   Geqrf::Buffers{at.operand(0), at.result(0), at.result(1)});
}

// h, tau -> q
auto householder_product(const Call& call, const Addresses& at) {
  const Item& h = call.operands.at(0);
  const std::int64_t reflectors = call.operands.at(1).shape.at(0);
  return std::pair(HouseholderProduct{dtype(h), call.batch, rows(h), cols(h), reflectors,
                                      is_set(call, "column_major")},
                   HouseholderProduct::Buffers{at.operand(0), at.operand(1), at.result(0)});
}

const Registration<qr> kQr("qr", [](const Call& call) {
  // On an idle card QR looks ahead and forms Q forwards, which is more work in all.
  return Footprint{
      .in_place = call.results.size() > 1 ? std::optional<std::size_t>(0) : std::nullopt,
      .side_share = 0.5};
});
const Registration<geqrf> kGeqrf("geqrf");
const Registration<householder_product> kHouseholderProduct("householder_product");

}  // namespace
}  // namespace jaxlinalg::bindings
