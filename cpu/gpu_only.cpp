// What only the GPU has. On the host LAPACK does its own products, and launches cost nothing.
#include "cpu/launchers.h"

namespace jaxlinalg::cpu {

Plan plan(const MatrixProduct&) { throw Unsupported("the CPU back end has no product layer"); }

void run(const MatrixProduct& problem, const MatrixProduct::Buffers&, Workspace, Stream) {
  plan(problem);
}

Plan plan(const CholeskyPullback&) { throw Unsupported("the CPU back end has no fused pullback"); }

void run(const CholeskyPullback& problem, const CholeskyPullback::Buffers&, Workspace, Stream) {
  plan(problem);
}

}  // namespace jaxlinalg::cpu
