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

}  // namespace jaxlinalg::cpu
