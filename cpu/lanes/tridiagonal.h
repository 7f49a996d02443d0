// Reduces Hermitian matrices to real tridiagonal ones, as xHETD2 does with the lower triangle.
#pragma once

#include "cpu/lanes/reflectors.h"

namespace jaxlinalg::cpu::lanes::JAXLINALG_ISA {

// Adds to w the part of A v that `kCols` columns from `first`, and their mirror image, make.
template <int kCols, typename T>
void multiply_columns(View<T> a, Index n, Index first, const Pack<T>* v, Pack<T>* w) {
  Pack<T> weights[kCols], sums[kCols];
  for (int j = 0; j < kCols; ++j) {
    weights[j] = v[first + j];
    sums[j] = weights[j] * real(a(first + j, first + j));
    for (int k = 0; k < j; ++k) {
      sums[j] = add_product(sums[j], a(first + j, first + k), weights[k]);
      sums[k] = add_product(sums[k], conj(a(first + j, first + k)), weights[j]);
    }
  }
  for (Index i = first + kCols; i < n; ++i) {
    Pack<T> sum = w[i];
    for (int j = 0; j < kCols; ++j) {
      sum = add_product(sum, a(i, first + j), weights[j]);
      sums[j] = add_product(sums[j], conj(a(i, first + j)), v[i]);
    }
    w[i] = sum;
  }
  for (int j = 0; j < kCols; ++j) w[first + j] = w[first + j] + sums[j];
}

// A <- H^H A H. Here the first entry of v is stored. `w` is scratch.
template <typename T>
void reflect_both_sides(const Pack<T>* v, Pack<T> tau, Index n, View<T> a, Pack<T>* w) {
  for (Index i = 0; i < n; ++i) w[i] = Pack<T>();
  Index first = 0;
  for (; first + kBlock<T> <= n; first += kBlock<T>) multiply_columns<kBlock<T>>(a, n, first, v, w);
  for (; first < n; ++first) multiply_columns<1>(a, n, first, v, w);

  Pack<T> overlap{};
  for (Index i = 0; i < n; ++i) {
    w[i] = tau * w[i];
    overlap = add_product(overlap, conj(w[i]), v[i]);
  }
  overlap = tau * overlap * broadcast<T>(0.5);
  for (Index i = 0; i < n; ++i) w[i] = subtract_product(w[i], overlap, v[i]);

  for (Index j = 0; j < n; ++j) {
    const Pack<T> vj = conj(v[j]), wj = conj(w[j]);
    for (Index i = j; i < n; ++i) {
      a(i, j) = subtract_product(subtract_product(a(i, j), v[i], wj), w[i], vj);
    }
  }
}

// Leaves n - 1 reflectors below the subdiagonal of `a`, and in `tau`. `w` is scratch.
template <typename T>
void tridiagonalize(View<T> a, Index n, Vector<T>* d, Vector<T>* e, Pack<T>* tau, Pack<T>* w) {
  for (Index k = 0; k + 1 < n; ++k) {
    Pack<T>* v = &a(k + 1, k);
    const Index length = n - k - 1;
    tau[k] = make_reflector<T>(v, length);
    e[k] = real(v[0]);
    v[0] = from_real<T>(broadcast<T>(1));
    if (length > 1) reflect_both_sides(v, tau[k], length, a.from(k + 1, k + 1), w);
  }
  for (Index k = 0; k < n; ++k) d[k] = real(a(k, k));
}

}  // namespace jaxlinalg::cpu::lanes::JAXLINALG_ISA
