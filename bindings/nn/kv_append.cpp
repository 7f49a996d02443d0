#include "cuda/nn/kv_append.h"

#include "bindings/nn/binding.h"

namespace jaxlinalg::bindings {
namespace {

// k_cache, v_cache, k, v, start -> k_cache, v_cache
auto kv_append(const Call& call, const Addresses& at) {
  const Item &cache = call.operands.at(0), &k = call.operands.at(2);
  return std::pair(nn::KvAppend{element(cache), element(k), call.batch, cache.shape.at(0),
                                k.shape.at(0), k.shape.at(1) * k.shape.at(2)},
                   nn::KvAppend::Buffers{at.operand(2), at.operand(3), shared(call, at, 4),
                                         at.result(0), at.result(1)});
}

const Registration<kv_append> kKvAppend("kv_append");

}  // namespace
}  // namespace jaxlinalg::bindings
