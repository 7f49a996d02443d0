#include "cuda/nn/rope.h"

#include "bindings/nn/rotation.h"

namespace jaxlinalg::bindings {
namespace {

// x, positions, inv_freq? -> y
auto rope(const Call& call, const Addresses& at) {
  const Item& x = call.operands.at(0);
  const int head_size = static_cast<int>(x.shape.at(2));
  return std::pair(
      nn::Rope{element(x), call.batch, x.shape[0], x.shape[1], head_size,
               rotation(call, head_size)},
      nn::Rope::Buffers{at.operand(0), shared(call, at, 1), shared(call, at, 2), at.result(0)});
}

const Registration<rope> kRope("rope");

}  // namespace
}  // namespace jaxlinalg::bindings
