#include "cuda/nn/fourier_features.h"

#include "bindings/nn/binding.h"

namespace jaxlinalg::bindings {
namespace {

// x -> y
auto fourier_features(const Call& call, const Addresses& at) {
  const Item& x = call.operands.at(0);
  return std::pair(nn::FourierFeatures{element(x), call.batch, x.shape.at(0),
                                       static_cast<std::int64_t>(call.option("coords")),
                                       static_cast<std::int64_t>(call.option("freqs"))},
                   nn::FourierFeatures::Buffers{at.operand(0), at.result(0)});
}

const Registration<fourier_features> kFourierFeatures("fourier_features");

}  // namespace
}  // namespace jaxlinalg::bindings
