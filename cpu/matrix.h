// A thread's own column-major copy of a matrix, as LAPACK wants it.
#pragma once

#include <memory>
#include <new>

#include "cpu/scalar.h"

namespace jaxlinalg::cpu {

// Uninitialised memory on a cache line's boundary: BLAS may round differently at each alignment.
template <typename T>
class Scratch {
 public:
  explicit Scratch(Index size)
      : size_(size), data_(static_cast<T*>(::operator new(size * sizeof(T), kAlignment))) {}

  Index size() const { return size_; }
  T* data() const { return data_.get(); }
  T& operator[](Index i) const { return data_.get()[i]; }

 private:
  static constexpr std::align_val_t kAlignment{64};
  struct Free {
    void operator()(T* data) const { ::operator delete(data, kAlignment); }
  };

  Index size_;
  std::unique_ptr<T, Free> data_;
};

// Calls `body(i, j)` for every entry, by tiles, so that a transposing copy stays in the cache.
template <typename Body>
void for_each_entry(Index rows, Index cols, Body body) {
  constexpr Index kTile = 16;
  for (Index first = 0; first < cols; first += kTile) {
    const Index last = std::min(cols, first + kTile);
    for (Index i = 0; i < rows; ++i) {
      for (Index j = first; j < last; ++j) body(i, j);
    }
  }
}

template <typename T>
class Matrix {
 public:
  Matrix(Index rows, Index cols) : rows_(rows), entries_(rows * cols) {}

  Index rows() const { return rows_; }
  T* data() const { return entries_.data(); }
  T& operator()(Index i, Index j) const { return entries_[i + j * rows_]; }

  // Fills the lower triangle from the named triangle of the row-major Hermitian `a`, or from the
  // mean of both. Returns the order of the largest leading minor whose entries are all finite.
  Index load_hermitian(const T* a, bool upper, bool symmetrize) {
    const Index n = rows_;
    Index finite = n;
    for_each_entry(n, n, [&](Index i, Index j) {
      if (j > i) return;
      const auto from = [&](bool above) { return above ? conjugate(a[j * n + i]) : a[i * n + j]; };
      const T x = symmetrize ? from(false) / Real<T>(2) + from(true) / Real<T>(2) : from(upper);
      (*this)(i, j) = i == j ? T(std::real(x)) : x;
      if (!is_finite((*this)(i, j))) finite = std::min(finite, i);
    });
    return finite;
  }

  // Writes the first `cols` columns to the row-major `out`.
  void store(T* out, Index cols) const {
    for_each_entry(rows_, cols, [&](Index i, Index j) { out[i * cols + j] = (*this)(i, j); });
  }

 private:
  Index rows_;
  Scratch<T> entries_;
};

}  // namespace jaxlinalg::cpu
