// Both substitutions with a tiny factor in shared memory: a thread for each right-hand side, which
// stays in its registers.
#pragma once

#include "cuda/lu/pivot.cuh"
#include "cuda/lu/sides.cuh"
#include "cuda/solve/wide_range.cuh"

namespace jaxlinalg::cuda::lu {

// A team takes this many vectors, in turns. More want more threads.
template <int kSize>
constexpr int kMostTeamVectors = larger(32, 2 * kSize);

template <class T, int kSize, int kLanes>
struct Substitution {
  const Sides<T>& sides;
  std::int64_t matrix;
  const short* permutation;
  const Divisor<T>* divisors;
  bool regular;
  // Then the rows are the factor's columns, and A^T conj(x) = conj(b) is solved.
  bool adjoint;

  // row(i) is row i of the factor, with zeros from column n on.
  template <class Row>
  JAXLINALG_INLINE void run(Row row) const {
    const int n = static_cast<int>(sides.n);
#pragma unroll 1
    for (int vector = threadIdx.x % kLanes; vector < sides.vectors; vector += kLanes) {
      T y[kSize] = {};
      load(y, vector);
#pragma unroll
      for (int i = 0; i < kSize; ++i) {
        if (i < n) y[i] = divided(adjoint, i, remainder<true>(row(i), i, y));
      }
#pragma unroll
      for (int i = kSize - 1; i >= 0; --i) {
        if (i < n) y[i] = divided(!adjoint, i, remainder<false>(row(i), i, y));
      }
      // The entry that is found last is finite only if all are.
      regular&& is_finite(y[0]) ? store(y, vector) : try_again(row, vector);
    }
  }

 private:
  static constexpr int kPack = Pack<T>::kSize;

  JAXLINALG_INLINE T oriented(T entry) const { return select(adjoint, conj(entry), entry); }

  JAXLINALG_INLINE T divided(bool has_diagonal, int i, T entry) const {
    return has_diagonal ? divisors[i].divide(entry) : entry;
  }

  // The entry that was found last comes last.
  template <bool kForward>
  JAXLINALG_INLINE static T remainder(const T* row, int i, const T (&y)[kSize]) {
    T sum = y[i];
    Pack<T> pack;
#pragma unroll
    for (int turn = 0; turn < kSize; ++turn) {
      const int j = kForward ? turn : kSize - 1 - turn;
      if (kForward ? j >= i : j <= i) continue;
      if (turn % kPack == 0) pack = load_pack(row + j / kPack * kPack);
      sum = fma(-pack.at[j % kPack], y[j], sum);
    }
    return sum;
  }

  JAXLINALG_INLINE void load(T (&y)[kSize], int vector) const {
    const int n = static_cast<int>(sides.n),
              step = static_cast<int>(sides.step(sides.transposed_b));
    if (sides.b) {
      const T* const b = sides.b + sides.start(sides.transposed_b, matrix, vector);
#pragma unroll
      for (int i = 0; i < kSize; ++i) {
        if (i < n) y[i] = oriented(b[(adjoint ? i : permutation[i]) * step]);
      }
    } else {
#pragma unroll
      for (int i = 0; i < kSize; ++i) y[i] = from_real<T>(i < n && permutation[i] == vector);
    }
  }

  JAXLINALG_INLINE void store(const T (&y)[kSize], int vector) const {
    const int n = static_cast<int>(sides.n),
              step = static_cast<int>(sides.step(sides.transposed_x));
    T* const x = &sides.found(matrix, vector, 0);
    if (kPack > 1 && !adjoint && step == 1 && n == kSize &&
        reinterpret_cast<std::uintptr_t>(x) % 16 == 0) {
      store_packs(x, y);
    } else {
#pragma unroll
      for (int i = 0; i < kSize; ++i) {
        if (i < n) x[(adjoint ? permutation[i] : i) * step] = oriented(y[i]);
      }
    }
  }

  // With an exponent of its own for each term, in case one overflowed. The vector lies in x.
  template <class Row>
  JAXLINALG_INLINE void try_again(Row row, int vector) const {
    using Wide = solve::Wide<T>;
    const int n = static_cast<int>(sides.n);
    const auto x = [&](int i) -> T& {
      return sides.found(matrix, vector, adjoint ? permutation[i] : i);
    };
    bool failed = !regular;
#pragma unroll 1
    for (int step = 0; step < 2 * n && !failed; ++step) {
      const bool forward = step < n;
      const int i = forward ? step : 2 * n - 1 - step;
      Wide sum =
          Wide::of(forward ? sides.given(matrix, vector, adjoint ? i : permutation[i]) : x(i));
#pragma unroll 1
      for (int j = forward ? 0 : i + 1; j < (forward ? i : n); ++j)
        sum = sum + Wide::of(-oriented(row(i)[j])) * Wide::of(x(j));
      const T pivot = select(forward == adjoint, oriented(row(i)[i]), from_real<T>(1));
      failed = !is_finite(x(i) = sum.over(Wide::of(pivot)));
    }
#pragma unroll 1
    for (int i = 0; i < n && failed; ++i) sides.found(matrix, vector, i) = not_a_number<T>();
  }
};

}  // namespace jaxlinalg::cuda::lu
