#include "core/svd.h"

#include <algorithm>
#include <limits>

#include "bindings/ops/binding.h"

namespace jaxlinalg::bindings {
namespace {

// a -> u, values, vh[, info]
auto svd(const Call& call, const Addresses& at) {
  const Item& a = call.operands.at(0);
  const auto vectors =
      call.option("full_matrices") != 0 ? Svd::Vectors::kFull : Svd::Vectors::kReduced;
  return std::pair(Svd{dtype(a), call.batch, rows(a), cols(a), vectors,
                       is_set(call, "column_major"), is_set(call, "row_major_vh")},
                   Svd::Buffers{at.operand(0), at.result(0), at.result(1), at.result(2),
                                at.result<std::int32_t>(3)});
}

// a -> values[, info]
auto svdvals(const Call& call, const Addresses& at) {
  const Item& a = call.operands.at(0);
  return std::pair(
      Svd{dtype(a), call.batch, rows(a), cols(a), Svd::Vectors::kNone, false},
      Svd::Buffers{at.operand(0), nullptr, at.result(0), nullptr, at.result<std::int32_t>(1)});
}

// a -> u, p
auto polar(const Call& call, const Addresses& at) {
  const Item& a = call.operands.at(0);
  return std::pair(Polar{dtype(a), call.batch, rows(a), cols(a), call.option("proper") != 0},
                   Polar::Buffers{at.operand(0), at.result(0), at.result(1)});
}

// A regular matrix that is nearly square may fall below the usual default by chance, so lstsq has a
// lower bar for a full rank. Like a random matrix's least value, it grows with the sides'
// difference.
Cutoff cutoff_of(const Call& call, bool as_pinv) {
  const Item& a = call.operands.at(0);
  const double atol = call.options.contains("atol") ? call.option("atol") : 0;
  if (const auto rtol = call.optional("rtol")) return {*rtol, *rtol, atol};
  const bool single = dtype(a) == Dtype::kFloat32 || dtype(a) == Dtype::kComplex64;
  const double epsilon =
      single ? std::numeric_limits<float>::epsilon() : std::numeric_limits<double>::epsilon();
  const auto side = static_cast<double>(std::max(rows(a), cols(a)));
  const double full = (std::abs(rows(a) - cols(a)) + 1) * std::sqrt(std::max(side, 256.0));
  return {side * epsilon, (as_pinv ? side : std::min(side, full)) * epsilon, atol};
}

// a[, b] -> x[, rank]
template <bool kInverts>
auto least_squares(const Call& call, const Addresses& at) {
  const Item& a = call.operands.at(0);
  return std::pair(LeastSquares{dtype(a), call.batch, rows(a), cols(a), cols(call.results.at(0)),
                                kInverts, cutoff_of(call, kInverts || is_set(call, "as_pinv"))},
                   LeastSquares::Buffers{at.operand(0), at.operand(1), at.result(0),
                                         at.result<std::int32_t>(1)});
}

const Registration<svd> kSvd("svd", [](const Call&) { return Footprint{0}; });
const Registration<svdvals> kSvdvals("svdvals");
const Registration<polar> kPolar("polar");
const Registration<least_squares<true>> kPinv("pinv");
const Registration<least_squares<false>> kLstsq("lstsq");

}  // namespace
}  // namespace jaxlinalg::bindings
