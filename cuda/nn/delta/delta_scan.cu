// delta_scan: one launch for each phase.
#include "cuda/nn/delta/plain_tokens.cuh"

namespace jaxlinalg::cuda::nn {
namespace {

// Calls `function` with a value of the type in which the tensor cores get their operands.
template <class Function>
void with_operand(const DeltaScan& problem, Function function) {
  with_element(problem.precision == Precision::kFast ? Element::kBfloat16 : Element::kFloat32,
               function);
}

}  // namespace

Plan plan(const DeltaScan& problem) {
  Plan plan;
  with_operand(problem, [&]<class Operand>(Operand) {
    plan = {delta::kRouteName<Operand>, delta::Scans<Operand>(problem, false).bytes()};
  });
  return plan;
}

void run(const DeltaScan& problem, const DeltaScan::Buffers& buffers, Workspace workspace,
         Stream stream) {
  require_workspace(workspace, problem.heads * plan(problem).workspace_per_matrix);
  const bool aligned = problem.tokens % pack_size(problem.element) == 0 &&
                       are_aligned(buffers.q, buffers.k, buffers.v, buffers.beta, buffers.out);
  with_operand(problem, [&]<class Operand>(Operand) {
    delta::Scans<Operand> scans(problem, false);
    scans.place_in(workspace.data);
    scans.beta = buffers.beta;
    scans.decay = buffers.decay;
    scans.numerator.initial = buffers.initial;
    scans.numerator.last = buffers.last;
    with_packs(problem.element, aligned, [&]<class T, class Aligned>(T, Aligned) {
      const delta::PlainTensors<T> tensors{
          static_cast<const T*>(buffers.q), static_cast<const T*>(buffers.k),
          static_cast<const T*>(buffers.v), static_cast<T*>(buffers.out)};
      delta::summarize<delta::PlainKeys<T, Operand, Aligned::value, 2>,
                       delta::PlainKeys<T, Operand, Aligned::value, 1>>(scans, tensors, stream);
      delta::carry(scans, stream);
      delta::read_out<delta::PlainQueries<T, Operand, Aligned::value>>(scans, tensors, stream);
    });
  });
}

}  // namespace jaxlinalg::cuda::nn
