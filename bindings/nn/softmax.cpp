#include "cuda/nn/softmax.h"

#include "bindings/nn/binding.h"

namespace jaxlinalg::bindings {
namespace {

// x, length?[, causal_offset, span?] -> y. An item is a row, or if causal a matrix.
auto softmax(const Call& call, const Addresses& at) {
  const Item& x = call.operands.at(0);
  const bool causal = x.shape.size() == 2;
  return std::pair(nn::Softmax{element(x), element(call.results.at(0)), call.batch,
                               causal ? x.shape[0] : 1, x.shape.back()},
                   nn::Softmax::Buffers{at.operand(0), shared(call, at, 1),
                                        causal ? shared(call, at, 2) : nn::Shared{},
                                        causal ? shared(call, at, 3) : nn::Shared{}, at.result(0)});
}

const Registration<softmax> kSoftmax("softmax"), kCausalSoftmax("causal_softmax");

}  // namespace
}  // namespace jaxlinalg::bindings
