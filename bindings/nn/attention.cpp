#include <algorithm>
#include <cmath>

#include "bindings/nn/binding.h"
#include "cuda/nn/attention/problem.h"

namespace jaxlinalg::bindings {
namespace {

// q, k, v, length?, span? -> out
auto attention(const Call& call, const Addresses& at) {
  const Item &q = call.operands.at(0), &k = call.operands.at(1);
  const auto side = [](const Item& item, int i) { return static_cast<int>(item.shape.at(i)); };
  const double capacity = side(k, 0);
  return std::pair(
      nn::Attention{.queries = element(q),
                    .cache = element(k),
                    .batch = call.batch,
                    .tokens = side(q, 0),
                    .heads = side(q, 1),
                    .capacity = side(k, 0),
                    .kv_heads = side(k, 1),
                    .depth = side(q, 2),
                    .scale = call.optional("scale").value_or(1 / std::sqrt(side(q, 2))),
                    .causal = call.option("causal") != 0,
                    .window = static_cast<int>(
                        std::min(call.optional("window").value_or(capacity), capacity))},
      nn::Attention::Buffers{at.operand(0), at.operand(1), at.operand(2), shared(call, at, 3),
                             shared(call, at, 4), at.result(0)});
}

const Registration<attention> kAttention("attention");

}  // namespace
}  // namespace jaxlinalg::bindings
