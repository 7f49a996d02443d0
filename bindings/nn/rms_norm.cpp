#include "cuda/nn/rms_norm.h"

#include "bindings/nn/binding.h"

namespace jaxlinalg::bindings {
namespace {

// x, weight? -> y
auto rms_norm(const Call& call, const Addresses& at) {
  const Item& x = call.operands.at(0);
  return std::pair(
      nn::RmsNorm{element(x), element(call.operands.at(1)), element(call.results.at(0)), call.batch,
                  x.shape.at(0), static_cast<float>(call.option("eps")),
                  call.option("round_normalized") != 0},
      nn::RmsNorm::Buffers{at.operand(0), shared(call, at, 1), at.result(0)});
}

const Registration<rms_norm> kRmsNorm("rms_norm");

}  // namespace
}  // namespace jaxlinalg::bindings
