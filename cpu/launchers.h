// The host back end's entry points. `run` returns when the results are written, and needs
// `load_lapack` to have been called. The batch and the matrix's sides must be positive.
#pragma once

#include "core/problems.h"

namespace jaxlinalg::cpu {

Plan plan(const Cholesky&);
Plan plan(const Qr&);
Plan plan(const Geqrf&);
Plan plan(const HouseholderProduct&);
Plan plan(const Eigh&);
Plan plan(const TriangularSolve&);
Plan plan(const CholeskyPullback&);
Plan plan(const MatrixProduct&);

void run(const Cholesky&, const Cholesky::Buffers&, Workspace, Stream);
void run(const Qr&, const Qr::Buffers&, Workspace, Stream);
void run(const Geqrf&, const Geqrf::Buffers&, Workspace, Stream);
void run(const HouseholderProduct&, const HouseholderProduct::Buffers&, Workspace, Stream);
void run(const Eigh&, const Eigh::Buffers&, Workspace, Stream);
void run(const TriangularSolve&, const TriangularSolve::Buffers&, Workspace, Stream);
void run(const CholeskyPullback&, const CholeskyPullback::Buffers&, Workspace, Stream);
void run(const MatrixProduct&, const MatrixProduct::Buffers&, Workspace, Stream);

}  // namespace jaxlinalg::cpu
