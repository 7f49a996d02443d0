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
  return std::pair(
      Svd{dtype(a), call.batch, rows(a), cols(a), vectors, is_set(call, "column_major")},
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

// a[, b] -> x[, rank]
template <bool kInverts>
auto least_squares(const Call& call, const Addresses& at) {
  const Item& a = call.operands.at(0);
  const bool single = dtype(a) == Dtype::kFloat32 || dtype(a) == Dtype::kComplex64;
  const double epsilon =
      single ? std::numeric_limits<float>::epsilon() : std::numeric_limits<double>::epsilon();
  return std::pair(
      LeastSquares{dtype(a), call.batch, rows(a), cols(a), cols(call.results.at(0)), kInverts,
                   call.optional("rtol").value_or(std::max(rows(a), cols(a)) * epsilon),
                   call.options.contains("atol") ? call.option("atol") : 0},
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
