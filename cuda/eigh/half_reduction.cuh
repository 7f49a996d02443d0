// The reduction of precision="fast" in float32: by panels with a float16 image of the triangle,
// until the rest is small.
#pragma once

#include <concepts>

#include "cuda/eigh/half_panels.h"
#include "cuda/eigh/reduction.cuh"

namespace jaxlinalg::cuda::eigh {

// As a template, it brings float32's kernels into no other scalar's translation unit.
template <std::same_as<float> T>
class HalfReduction : public Reduction<T> {
 public:
  // The panels borrow the memory that `allocator` hands out next, up to this many bytes in all.
  std::size_t reach_per_matrix;

  HalfReduction(std::int64_t batch, int n, BumpAllocator& allocator)
      : Reduction<T>(batch, n, allocator), n_(n) {
    BumpAllocator borrowed = allocator;
    panels_ = {batch, n, borrowed};
    reach_per_matrix = borrowed.bytes_per_matrix();
  }

  void run(Matrices<int> arrivals, Stream stream) const {
    // A green context may have no cluster that is large enough.
    if (n_ <= HalfPanels::kWidth + 1 || !HalfPanels::fit(n_))
      return Reduction<T>::run(arrivals, stream);
    const int last = current_device().tuning->eigh.half.last_order;
    int k = HalfPanels::kWidth;
    while (n_ - k > last) k += HalfPanels::kWidth;
    panels_.reduce(this->remainder(0, k), stream);
    Reduction<T>::run(arrivals, stream, k);
  }

 private:
  int n_;
  HalfPanels panels_;
};

}  // namespace jaxlinalg::cuda::eigh
