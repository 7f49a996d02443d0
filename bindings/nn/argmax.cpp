#include "cuda/nn/argmax.h"

#include "bindings/nn/binding.h"

namespace jaxlinalg::bindings {
namespace {

// x, banned?, count? -> index
auto argmax(const Call& call, const Addresses& at) {
  const Item& x = call.operands.at(0);
  const std::int64_t ids = call.has(1) ? call.operands[1].shape.at(0) : 0;
  return std::pair(nn::Argmax{element(x), call.batch, x.shape.at(0), ids},
                   nn::Argmax::Buffers{at.operand(0), shared(call, at, 1), shared(call, at, 2),
                                       at.result<std::int32_t>(0)});
}

const Registration<argmax> kArgmax("argmax");

}  // namespace
}  // namespace jaxlinalg::bindings
