#include <cmath>

#include "bindings/nn/binding.h"
#include "cuda/nn/delta/problems.h"

namespace jaxlinalg::bindings {
namespace {

// beta's item ends in [frame, token].
nn::Frames frames(const Call& call, const Item& beta, std::int64_t heads, std::int64_t dim) {
  return {heads, static_cast<int>(beta.shape.end()[-2]), static_cast<int>(beta.shape.back()),
          static_cast<int>(dim), static_cast<nn::Direction>(call.option("direction"))};
}

const float* floats(const Addresses& at, std::size_t operand) {
  return static_cast<const float*>(at.operand(operand));
}

// q, k, v, beta, decay, state? -> out[, state]
auto delta_scan(const Call& call, const Addresses& at) {
  const Item& q = call.operands.at(0);
  return std::pair(
      nn::DeltaScan{frames(call, call.operands.at(3), call.batch, q.shape.at(0)), element(q),
                    precision(call)},
      nn::DeltaScan::Buffers{at.operand(0), at.operand(1), at.operand(2), floats(at, 3),
                             floats(at, 4), floats(at, 5), at.result(0), at.result<float>(1)});
}

// qkv, beta, decay, q_weight, k_weight, cos?, sin?, M?, z? -> out[, M, z]
auto gated_delta_net(const Call& call, const Addresses& at) {
  const Item& qkv = call.operands.at(0);
  const std::int64_t heads = qkv.shape.at(2), dim = qkv.shape.at(3);
  const nn::Frames sizes = frames(call, call.operands.at(1), call.batch * heads, dim);
  const double k_scale = call.optional("k_scale").value_or(1 / std::sqrt(dim * sizes.tokens));
  return std::pair(
      nn::GatedDeltaNet{sizes, element(qkv), call.has(5), element(call.operands.at(5)),
                        element(call.operands.at(6)), static_cast<int>(heads),
                        static_cast<float>(k_scale), static_cast<float>(call.option("eps"))},
      nn::GatedDeltaNet::Buffers{at.operand(0), floats(at, 1), floats(at, 2), shared(call, at, 3),
                                 shared(call, at, 4), shared(call, at, 5), shared(call, at, 6),
                                 floats(at, 7), floats(at, 8), at.result(0), at.result<float>(1),
                                 at.result<float>(2)});
}

const Registration<delta_scan> kDeltaScan("delta_scan");
const Registration<gated_delta_net> kGatedDeltaNet("gated_delta_net");

}  // namespace
}  // namespace jaxlinalg::bindings
