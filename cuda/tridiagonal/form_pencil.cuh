// Splits and scales a tridiagonal matrix, and makes its pencil. A block has a matrix, and a thread
// a chunk of rows.
//
// Each row is perturbed by less than the rounding of its largest entry, which parts equal
// eigenvalues (Dhillon, Parlett and Voemel, "Glued matrices and the MRRR algorithm"). The whole
// matrix seeds that, so no tuning of an entry can undo it.
#pragma once

#include "cuda/common/lanes.cuh"
#include "cuda/tridiagonal/pencil.cuh"

namespace jaxlinalg::cuda::tridiagonal {

class PencilFormer {
 public:
  static constexpr int kMostChunks = 512;

  struct Shared {
    double growth[kMostChunks];       // of W over each chunk
    Joint cuts[kMostChunks];          // between segments
    int sizes[kMostChunks * kChunk];  // of each segment, at its first row
    unsigned hashes[kMostChunks / kWarp];
  };

  JAXLINALG_INLINE explicit PencilFormer(const TwistedTask& p)
      : p_(p), matrix_(blockIdx.x), first_(threadIdx.x * kChunk) {
#pragma unroll
    for (int i = 0; i < kChunk + 2; ++i) {
      if (i <= kChunk) d_[i] = first_ + i < p.n ? p.d(matrix_, 0, first_ + i) : 0;
      e_[i] = within(first_ + i - 1, p.n - 1) ? p.e(matrix_, 0, first_ + i - 1) : 0;
    }
  }

  JAXLINALG_INLINE void run() {
    cut_into_segments();
    hash_entries();
    sync_block();
    for (int warp = 0; warp * kWarp < blockDim.x; ++warp) seed_ += shared().hashes[warp];
    const int segment = Unreduced::around(first_, shared().cuts).begin;
    measure_segments(segment);
    sync_block();
    double diagonal[kChunk], couplings[kChunk], products[2] = {1, 1};
    const unsigned ends = split_segments(segment, diagonal, couplings);
#pragma unroll
    for (int i = 0; i < kChunk; ++i) products[i % 2] *= couplings[i];
    shared().growth[threadIdx.x] = products[0] * reciprocal(products[1]);
    sync_block();
    if (first_ < p_.n) write(ends, diagonal, couplings);
  }

 private:
  static constexpr int kLevelBits = 26;

  JAXLINALG_INLINE static Shared& shared() { return *reinterpret_cast<Shared*>(shared_memory()); }

  JAXLINALG_INLINE float size_of_row(int i) const {
    return std::fmax(fabs(d_[i]), std::fmax(fabs(e_[i]), fabs(e_[i + 1])));
  }

  // Where a coupling is negligible beside both its rows, as xSTEDC does.
  JAXLINALG_INLINE void cut_into_segments() {
#pragma unroll
    for (int i = 0; i < kChunk; ++i) {
      const float e = fabs(e_[i + 1]), least = std::fmin(size_of_row(i), size_of_row(i + 1));
      cuts_ |= unsigned{!(e >= Limits<float>::kSmallest && e > 0x1p-26f * least)} << i;
      shared().sizes[first_ + i] = 0;
    }
    shared().cuts[threadIdx.x].ends = cuts_;
  }

  JAXLINALG_INLINE static unsigned mixed(unsigned bits) {
    return (bits ^ bits >> 15) * 0x9e3779b1u;
  }

  JAXLINALG_INLINE void hash_entries() const {
    unsigned hash = threadIdx.x + 1;
#pragma unroll
    for (int i = 0; i < kChunk; ++i)
      hash = mixed(mixed(hash + high_word(d_[i])) + high_word(e_[i + 1]));
    hash = lanes_sum<kWarp>(mixed(hash));
    if (threadIdx.x % kWarp == 0) shared().hashes[threadIdx.x / kWarp] = hash;
  }

  JAXLINALG_INLINE void measure_segments(int segment) const {
    float size = 0;
#pragma unroll
    for (int i = 0; i < kChunk; ++i) {
      size = std::fmax(size, size_of_row(i));
      const bool cut = cuts_ >> i & 1;
      if (size > 0 && (cut || i == kChunk - 1))
        atomic_max(shared().sizes + segment, magnitude(size));
      if (cut) size = 0, segment = first_ + i + 1;
    }
  }

  // Numbers are graded into levels below their segment's size. A coupling stays only if it is on
  // the level of both its rows, and otherwise counts as 1. Returns the rows that end a block.
  JAXLINALG_INLINE unsigned split_segments(int segment, double* diagonal, double* couplings) const {
    using Bits = Exponent<float>;
    unsigned ends = cuts_;
#pragma unroll
    for (int i = 0; i < kChunk; ++i) {
      const int top = shared().sizes[segment] >> Bits::kShift, row = first_ + i;
      const auto level = [&](float x) {
        return (top - (magnitude(x) >> Bits::kShift)) / kLevelBits;
      };
      const float size = size_of_row(i), e = e_[i + 1];
      ends |= unsigned{level(e) != level(std::fmax(size, size_of_row(i + 1)))} << i;
      const Scale<double> scale{level(size) * kLevelBits + Bits::kBias - 1 - top};
      if (row < p_.n) p_.exponents(matrix_, 0, row) = scale.exponent;
      diagonal[i] = perturbed(d_[i], size, 2 * row) * scale.factor();
      couplings[i] = select(ends >> i & 1, 1.0, perturbed(e, e, 2 * row + 1) * scale.factor());
      if (cuts_ >> i & 1) segment = row + 1;
    }
    return ends;
  }

  // By up to 2^-26 of `size`, as if at random.
  JAXLINALG_INLINE double perturbed(double entry, double size, unsigned place) const {
    return fma(static_cast<int>(mixed(mixed(mixed(seed_ + place)))) * 0x1p-57, size, entry);
  }

  // W starts every chunk near 1, which leaves a power of two between chunks in K.
  JAXLINALG_INLINE void write(unsigned ends, const double* diagonal,
                              const double* couplings) const {
    double next = 1, weight;
    Scale<double> link;
    for (int chunk = 0; chunk <= threadIdx.x; ++chunk) {
      weight = next;
      next *= shared().growth[chunk];
      link = Scale<double>::to(0, magnitude(next));
      next *= link.factor();
    }
    p_.joints(matrix_, 0, threadIdx.x) = {link.exponent, ends};
#pragma unroll
    for (int i = 0; i < kChunk; ++i) {
      p_.rows(matrix_, 0, first_ + i) = {diagonal[i] * (weight * weight), weight * weight};
      p_.weights(matrix_, 0, first_ + i) = weight;
      weight = reciprocal(-couplings[i] * weight);
    }
  }

  const TwistedTask& p_;
  const int matrix_, first_;
  float d_[kChunk + 1], e_[kChunk + 2];  // e_[i] lies before row i.
  unsigned cuts_ = 0, seed_ = 0;
};

template <class Work>
__global__ void __launch_bounds__(Work::kMostChunks) form_pencil(TwistedTask p) {
  await_earlier_kernels();
  Work(p).run();
}

}  // namespace jaxlinalg::cuda::tridiagonal
