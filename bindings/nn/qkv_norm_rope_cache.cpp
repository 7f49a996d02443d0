#include "cuda/nn/qkv_norm_rope_cache.h"

#include "bindings/nn/rotation.h"

namespace jaxlinalg::bindings {
namespace {

// qkv, q_weight?, k_weight?, k_cache, v_cache, start, inv_freq? -> q, k_cache, v_cache
auto qkv_norm_rope_cache(const Call& call, const Addresses& at) {
  const Item &q = call.results.at(0), &cache = call.results.at(1);
  const int head_size = static_cast<int>(q.shape.at(2));
  return std::pair(
      nn::QkvNormRopeCache{element(q), element(call.operands.at(1)), element(call.operands.at(2)),
                           element(cache), call.batch, q.shape[0], cache.shape.at(0), q.shape[1],
                           cache.shape.at(1), head_size, static_cast<float>(call.option("eps")),
                           rotation(call, head_size)},
      nn::QkvNormRopeCache::Buffers{at.operand(0), shared(call, at, 1), shared(call, at, 2),
                                    shared(call, at, 5), shared(call, at, 6), at.result(0),
                                    at.result(1), at.result(2)});
}

const Registration<qkv_norm_rope_cache> kQkvNormRopeCache("qkv_norm_rope_cache");

}  // namespace
}  // namespace jaxlinalg::bindings
