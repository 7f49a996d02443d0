#include "cuda/nn/quantize_q8_1.h"

#include "bindings/nn/binding.h"

namespace jaxlinalg::bindings {
namespace {

// x -> blocks
auto quantize_q8_1(const Call& call, const Addresses& at) {
  return std::pair(
      nn::QuantizeQ8{element(call.operands.at(0)), call.batch * call.results.at(0).shape.at(0)},
      nn::QuantizeQ8::Buffers{at.operand(0), at.result<std::uint8_t>(0)});
}

const Registration<quantize_q8_1> kQuantizeQ8("quantize_q8_1");

}  // namespace
}  // namespace jaxlinalg::bindings
