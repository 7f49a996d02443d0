// QR in its three forms: explicit, compact, and Q from the compact form.
//
// With `column_major`, the outputs q, r and h get the transposes, not conjugated. Inputs are as
// ever.
#pragma once

#include "core/problem.h"

namespace jaxlinalg {

// k = min(rows, cols). `q_cols` is k, `rows` for the complete form, or 0 for R alone.
struct Qr {
  Dtype dtype;
  std::int64_t batch, rows, cols, q_cols;
  bool column_major;

  struct Buffers {
    const void* a;  // [batch, rows, cols]
    void* q;        // [batch, rows, q_cols]; on a GPU, may be `a`
    void* r;        // [batch, max(k, q_cols), cols]
  };
};

struct Geqrf {
  Dtype dtype;
  std::int64_t batch, rows, cols;
  bool column_major;

  struct Buffers {
    const void* a;  // [batch, rows, cols]
    void* h;        // [batch, rows, cols]
    void* tau;      // [batch, min(rows, cols)]
  };
};

// The first min(rows, cols) columns of the product of `reflectors` <= min(rows, cols) reflectors.
// Only the part of `h` below the diagonal, in its first `reflectors` columns, is read.
struct HouseholderProduct {
  Dtype dtype;
  std::int64_t batch, rows, cols, reflectors;
  bool column_major;

  struct Buffers {
    const void* h;    // [batch, rows, cols]
    const void* tau;  // [batch, reflectors]
    void* q;          // [batch, rows, min(rows, cols)]
  };
};

Plan plan(const Qr&);
Plan plan(const Geqrf&);
Plan plan(const HouseholderProduct&);
void run(const Qr&, const Qr::Buffers&, Workspace, Stream);
void run(const Geqrf&, const Geqrf::Buffers&, Workspace, Stream);
void run(const HouseholderProduct&, const HouseholderProduct::Buffers&, Workspace, Stream);

}  // namespace jaxlinalg
