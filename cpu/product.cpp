// The product layer belongs to the GPU kernels: on the host, LAPACK does its own products.
#include "cpu/launchers.h"

namespace jaxlinalg::cpu {

Plan plan(const MatrixProduct&) { throw Unsupported("the CPU back end has no product layer"); }

void run(const MatrixProduct& problem, const MatrixProduct::Buffers&, Workspace, Stream) {
  plan(problem);
}

}  // namespace jaxlinalg::cpu
