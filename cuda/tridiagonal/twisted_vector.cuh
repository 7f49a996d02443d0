// An eigenvector of a pencil for each lane, from its eigenvalue alone (Fernando; Dhillon and
// Parlett). The recurrence runs down from the block's first row and up from its last. Each is
// stable as far as the twist, the row where their product is largest, and there they are joined.
//
// The upward terms are stored once for each chunk, and found again from those. A recurrence is zero
// until it reaches the lane's block, so all lanes can take the same rows together.
#pragma once

#include <climits>

#include "cuda/tridiagonal/pencil.cuh"

namespace jaxlinalg::cuda::tridiagonal {

// W is double or DoubleDouble.
template <class W>
class TwistedVector {
 public:
  // `slot` is the lane's column of the checkpoints.
  JAXLINALG_INLINE TwistedVector(const TwistedTask& p, std::int64_t matrix, int slot,
                                 const Pencil& pencil, Unreduced block, W x)
      : pencil_(pencil),
        block_(block),
        x_(x),
        terms_(reinterpret_cast<Terms<W>*>(&p.checkpoints(matrix, 0, 0)) + slot),
        exponents_(&p.checkpoint_exponents(matrix, 0, slot)),
        slots_(static_cast<int>(p.checkpoint_exponents.stride)) {}

  // For all lanes. Writes `rows` entries of a unit vector, `stride` apart.
  JAXLINALG_INLINE void write(float* target, std::int64_t stride, int rows) const {
    store_checkpoints();
    const Twist twist = find_twist();
    for_each_chunk([&](int chunk, const State& down, const State& up, auto sweep) {
      const int first = chunk * kChunk;
      const double above = meets(chunk) ? twist.above.at(down.exponent) : 0;
      const double below = meets(chunk) ? twist.below.at(up.exponent) : 0;
      float entries[kChunk];
      sweep([&](int i, double from_above, double from_below) {
        entries[i] = static_cast<float>(
            select(i <= twist.row - first, from_above * above, from_below * below));
      });
#pragma unroll
      for (int i = 0; i < kChunk; ++i, target += stride) {
        if (i < rows - first) *target = entries[i];
      }
    });
  }

 private:
  // The terms that enter a chunk, times 2^exponent.
  struct State {
    Terms<W> terms;
    int exponent = 0;

    JAXLINALG_INLINE void cross(int link) {
      terms.cross(link);
      const Scale<double> scale = terms.normaliser();
      terms.rescale(scale);
      exponent -= link + scale.exponent;
    }
  };

  // What makes entries of the unit vector from one recurrence, where it has this exponent.
  struct Factor {
    double value;
    int exponent;

    JAXLINALG_INLINE double at(int other) const { return value * power(other - exponent); }
  };

  struct Twist {
    int row;
    Factor above, below;
  };

  JAXLINALG_INLINE static double power(int exponent) {
    return Scale<double>::to(exponent, magnitude(1.0)).factor();
  }

  // For a sum of squares of terms that are multiplied by 2^exponent.
  JAXLINALG_INLINE static double rescaled(double squares, int exponent) {
    return squares * power(exponent) * power(exponent);
  }

  JAXLINALG_INLINE bool meets(int chunk) const {
    return chunk * kChunk < block_.end && (chunk + 1) * kChunk > block_.begin;
  }

  // Calls work(whether a recurrence may start in the chunk). Most chunks need not look.
  template <class Work>
  JAXLINALG_INLINE void with_starts(int chunk, Work work) const {
    const int first = chunk * kChunk;
    if (sizeof(W) > sizeof(double) ||
        warp_any(within(block_.begin - first, kChunk) || within(block_.end - 1 - first, kChunk))) {
      work(std::true_type{});
    } else {
      work(std::false_type{});
    }
  }

  // Leaves the chunk's coefficients and terms.
  template <bool kStarts>
  JAXLINALG_INLINE void ascend(int first, Terms<W>& up, W (&coefficients)[kChunk],
                               double (&terms)[kChunk]) const {
#pragma unroll
    for (int i = kChunk - 1; i >= 0; --i) {
      coefficients[i] = pencil_.rows[first + i].coefficient(x_);
      if (kStarts && i == block_.end - 1 - first) up.y = W{1};
      terms[i] = leading(up.y);
      up.step(coefficients[i]);
    }
  }

  // Calls visit(row in the chunk, its entry by the downward recurrence, and by the upward one).
  template <bool kStarts, class Visit>
  JAXLINALG_INLINE void descend(int first, Terms<W>& down, Terms<W> up, Visit visit) const {
    W coefficients[kChunk];
    double terms[kChunk], weights[kChunk];
    ascend<kStarts>(first, up, coefficients, terms);
    load_packs(weights, pencil_.weights + first);
#pragma unroll
    for (int i = 0; i < kChunk; ++i) {
      if (kStarts && i == block_.begin - first) down.y = W{1};
      visit(i, leading(down.y) * weights[i], terms[i] * weights[i]);
      down.step(coefficients[i]);
    }
  }

  JAXLINALG_INLINE void store_checkpoints() const {
    State up;
#pragma unroll 1
    for (int chunk = pencil_.chunks - 1;; --chunk) {
      terms_[chunk * slots_] = up.terms;
      exponents_[chunk * slots_] = up.exponent;
      if (chunk == 0) return;
      const int link = pencil_.joints[chunk - 1].link;
      with_starts(chunk, [&](auto starts) {
        W coefficients[kChunk];
        double terms[kChunk];
        ascend<starts.value>(chunk * kChunk, up.terms, coefficients, terms);
      });
      up.cross(link);
    }
  }

  JAXLINALG_INLINE State checkpoint(int chunk) const {
    return {terms_[chunk * slots_], exponents_[chunk * slots_]};
  }

  // Calls work(chunk, its two states, sweep), which must call sweep(visit) as for `descend`.
  template <class Work>
  JAXLINALG_INLINE void for_each_chunk(Work work) const {
    constexpr int kAhead = 3;
    State down, next = checkpoint(0);
#pragma unroll 1
    for (int chunk = 0; chunk < pencil_.chunks; ++chunk) {
      const State entering = down, up = next;
      const int link = pencil_.joints[chunk].link;
      next = checkpoint(smaller(chunk + 1, pencil_.chunks - 1));
      if (const int later = chunk + kAhead; later < pencil_.chunks) {
        prefetch(terms_ + later * slots_);
        prefetch(exponents_ + later * slots_);
      }
      work(chunk, entering, up, [&](auto visit) {
        with_starts(chunk, [&](auto starts) {
          descend<starts.value>(chunk * kChunk, down.terms, up.terms, visit);
        });
      });
      down.cross(link);
    }
  }

  JAXLINALG_INLINE static int key_of(double from_above, double from_below) {
    return high_word(fabs(from_above) * fabs(from_below));
  }

  JAXLINALG_INLINE Twist find_twist() const {
    // The best chunk so far has these states, and these sums of squares before it and after it.
    State best;
    int first = 0, best_key = 0, best_score = INT_MIN, up_exponent = 0, last_exponent = 0;
    double before = 0, after = 0, so_far = 0;
    for_each_chunk([&](int chunk, const State& down, const State& up, auto sweep) {
      int key = 0;
      double squares[2] = {};
      sweep([&](int, double from_above, double from_below) {
        key = larger(key, key_of(from_above, from_below));
        squares[0] = add_square(squares[0], from_above);
        squares[1] = add_square(squares[1], from_below);
      });
      so_far = rescaled(so_far, last_exponent - down.exponent);
      after += rescaled(squares[1], up.exponent - up_exponent);
      const int score =
          (key >> (Exponent<double>::kShift - 4)) + 16 * (down.exponent + up.exponent);
      if (meets(chunk) && score > best_score) {
        best = down;
        best_score = score;
        best_key = key;
        first = chunk * kChunk;
        up_exponent = up.exponent;
        before = so_far;
        after = 0;
      }
      so_far += squares[0];
      last_exponent = down.exponent;
    });

    int row = -1;
    double above = 0, below = 0;  // the recurrences' entries there
    descend<true>(first, best.terms, checkpoint(first / kChunk).terms,
                  [&](int i, double from_above, double from_below) {
                    if (row >= 0) {
                      after = add_square(after, from_below);
                    } else if (key_of(from_above, from_below) == best_key) {
                      row = first + i, above = from_above, below = from_below;
                    } else {
                      before = add_square(before, from_above);
                    }
                  });
    above = reciprocal(above);
    below = reciprocal(below);
    const double entry = inverse_root(1 + before * above * above + after * below * below);
    return {row, {entry * above, best.exponent}, {entry * below, up_exponent}};
  }

  const Pencil& pencil_;
  const Unreduced block_;
  const W x_;
  Terms<W>* const terms_;
  int* const exponents_;
  const int slots_;
};

}  // namespace jaxlinalg::cuda::tridiagonal
