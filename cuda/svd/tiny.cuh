// The whole SVD of a tiny matrix in one thread's registers, by the steps of decomposition.cuh:
// one-sided Jacobi, and then Householder QR of the rotated columns.
#pragma once

#include "cuda/common/rotation.cuh"
#include "cuda/common/team.cuh"
#include "cuda/householder/reflection.cuh"
#include "cuda/svd/decomposition.cuh"
#include "cuda/svd/orthogonality.cuh"

namespace jaxlinalg::cuda::svd {

template <class T>
struct TinyTask : RightVectors<T> {
  // In place of `v`, both factors of `a`.
  T *u = nullptr, *vh = nullptr;
  int u_cols = 0;
  bool transposes_u = false, transposes_vh = false;
};

// The matrix lies in the upper left corner of a square of zeros.
template <class T, int kSize, bool kVectors>
class TinySvd {
  using R = Real<T>;
  using Column = T[kSize];

 public:
  using Team = cuda::Team<1, 2 * kWarp>;

  struct Slot {
    Column u[kVectors ? kSize : 1], v[kVectors ? kSize : 1];
    R values[kSize];
  };
  using Chunk = cuda::Chunk<Team, Slot>;

  JAXLINALG_INLINE explicit TinySvd(const TinyTask<T>& task)
      : p_(task),
        chunk_(task.batch),
        rows_(static_cast<int>(task.a.rows)),
        cols_(static_cast<int>(task.a.cols)) {}

  JAXLINALG_INLINE void run() {
    if (Team::index() < chunk_.count) decompose();
    sync_block();
    chunk_.for_each(p_.values, 1, cols_,
                    [](Slot& slot, int, int j, R& value) { value = slot.values[j]; });
    if constexpr (kVectors) {
      if (p_.v) {
        return chunk_.store(p_.v, cols_, cols_, false,
                            [](Slot& slot, int i, int j) { return slot.v[j][i]; });
      }
      chunk_.store(p_.u, rows_, p_.u_cols, p_.transposes_u,
                   [](Slot& slot, int i, int j) { return slot.u[j][i]; });
      chunk_.store(p_.vh, cols_, cols_, p_.transposes_vh,
                   [](Slot& slot, int i, int j) { return conj(slot.v[i][j]); });
    }
  }

 private:
  template <class Visit>
  JAXLINALG_INLINE static void for_each_entry(Visit visit) {
#pragma unroll
    for (int i = 0; i < kSize * kSize; ++i) visit(i / kSize, i % kSize);
  }

  // Of columns, each before a later one.
  template <class Visit>
  JAXLINALG_INLINE void for_each_pair(Visit visit) const {
    for_each_entry([&](int j, int k) {
      if (j < k && k < cols_) visit(j, k);
    });
  }

  JAXLINALG_INLINE static T product(const Column& x, const Column& y, int first = 0) {
    T sum{};
#pragma unroll
    for (int i = 0; i < kSize; ++i) {
      if (i >= first) sum = fma(conj(x[i]), y[i], sum);
    }
    return sum;
  }

  JAXLINALG_INLINE static R square(const Column& x, int first = 0) {
    return real(product(x, x, first));
  }

  JAXLINALG_INLINE void decompose() {
    const T* const a = &p_.a(chunk_.first + Team::index(), 0, 0);
    int size = 0;
    for_each_entry([&](int j, int i) {
      w_[j][i] = T{};
      if (i < rows_ && j < cols_)
        w_[j][i] = a[i * static_cast<int>(p_.a.row_step) + j * static_cast<int>(p_.a.col_step)];
      v_[j][i] = from_real<T>(i == j);
      size = larger(size, magnitude(w_[j][i]));
    });
    const auto scale = Scale<R>::to(Exponent<R>::kRoomy, size);
    for_each_entry([&](int j, int i) { w_[j][i] = w_[j][i] * scale.factor(); });
    const R largest = from_high_word<R>(size) * scale.factor();
    bool failed = !is_finite_magnitude<R>(size) || !rotate(largest * largest * Limits<R>::kEpsilon);

    R norms[kSize];
    measure_and_sort(norms);
    failed |= norms[0] * scale.inverse() > Limits<R>::kLargest;
    chunk_.report(p_.info, failed);
    Slot& slot = chunk_.slot();
#pragma unroll
    for (int j = 0; j < kSize; ++j)
      slot.values[j] = failed ? not_a_number<R>() : norms[j] * scale.inverse();
    if constexpr (kVectors) {
      Column u[kSize] = {};
      if (!p_.v) orthonormalize(u);
      for_each_entry([&](int j, int i) {
        slot.u[j][i] = select(failed, not_a_number<T>(), u[j][i]);
        slot.v[j][i] = select(failed, not_a_number<T>(), v_[j][i]);
      });
    }
  }

  // Returns whether it converged.
  JAXLINALG_INLINE bool rotate(R negligible) {
#pragma unroll 1
    for (int sweep = 0; sweep < kMostSweeps; ++sweep) {
      bool unsettled = false;
      for_each_pair([&](int j, int k) {
        const R x_x = square(w_[j]), y_y = square(w_[k]);
        const T x_y = product(w_[j], w_[k]);
        const Obliqueness<T> oblique(x_x, y_y, x_y, negligible);
        if (!oblique.shows) return;
        unsettled |= oblique.matters;
        const auto rotation = Rotation<T>::diagonalizing(x_x, y_y, x_y);
#pragma unroll
        for (int i = 0; i < kSize; ++i) {
          rotation.apply(w_[j][i], w_[k][i]);
          if constexpr (kVectors) rotation.apply(v_[j][i], v_[k][i]);
        }
      });
      if (!unsettled) return true;
    }
    return false;
  }

  JAXLINALG_INLINE void measure_and_sort(R (&norms)[kSize]) {
#pragma unroll
    for (int j = 0; j < kSize; ++j) {
      if constexpr (kVectors) {
        const T factor = normalizer(v_[j][0], square(v_[j]));
#pragma unroll
        for (int i = 0; i < kSize; ++i) w_[j][i] = w_[j][i] * factor, v_[j][i] = v_[j][i] * factor;
      }
      norms[j] = std::sqrt(square(w_[j]));
    }
    for_each_pair([&](int j, int k) {
      const auto order = [swaps = norms[j] < norms[k]](auto& x, auto& y) {
        const auto first = select(swaps, y, x);
        y = select(swaps, x, y);
        x = first;
      };
      order(norms[j], norms[k]);
#pragma unroll
      for (int i = 0; i < kSize && kVectors; ++i)
        order(w_[j][i], w_[k][i]), order(v_[j][i], v_[k][i]);
    });
  }

  // Column k of `w_` becomes reflector k. R's signs go into V.
  JAXLINALG_INLINE void orthonormalize(Column (&u)[kSize]) {
    T tau[kSize];
    const auto reflect = [&](int k, T factor, Column& x) {
      const T weight = factor * product(w_[k], x, k);
#pragma unroll
      for (int i = 0; i < kSize; ++i) {
        if (i >= k) x[i] = fma(-w_[k][i], weight, x[i]);
      }
    };
#pragma unroll
    for (int k = 0; k < kSize; ++k) {
      const householder::Reflection<T> h(w_[k][k], square(w_[k], k + 1));
      tau[k] = h.tau;
#pragma unroll
      for (int i = 0; i < kSize; ++i) {
        w_[k][i] = i == k ? from_real<T>(1) : w_[k][i] * h.to_vector;
        v_[k][i] = select(h.beta < 0, -v_[k][i], v_[k][i]);
        u[k][i] = from_real<T>(i == k);
      }
#pragma unroll
      for (int j = 0; j < kSize; ++j) {
        if (j > k) reflect(k, conj(h.tau), w_[j]);
      }
    }
    for_each_entry([&](int j, int turn) {
      if (turn <= j) reflect(j - turn, tau[j - turn], u[j]);
    });
  }

  const TinyTask<T>& p_;
  const Chunk chunk_;
  const int rows_, cols_;
  Column w_[kSize], v_[kSize];  // A V and V, by columns
};

template <class Solver, class T>
__global__ void __launch_bounds__(Solver::Team::kBlockThreads) decompose_tiny(TinyTask<T> task) {
  await_earlier_kernels();
  Solver(task).run();
}

template <class T>
struct TinyRightVectors {
  static constexpr int kMostRows = 4;

  TinyRightVectors(std::int64_t /*batch*/, int /*n*/, bool /*vectors*/, BumpAllocator&) {}

  // `w` is never asked for: a matrix that could have it is decomposed at once.
  static void run(const RightVectors<T>& p, Stream stream) { start({p}, stream); }

  static void start(const TinyTask<T>& task, Stream stream) {
    const auto with = [&]<class Solver>() {
      const Grid grid = Solver::Chunk::grid(task.batch, Start::kEarly);
      launch<decompose_tiny<Solver, T>>(grid, stream, task);
    };
    if (!task.v && !task.u) return with.template operator()<TinySvd<T, kMostRows, false>>();
    if (task.a.rows <= 3) return with.template operator()<TinySvd<T, 3, true>>();
    with.template operator()<TinySvd<T, kMostRows, true>>();
  }
};

// For a shorter side of up to four. A taller matrix takes the usual steps.
template <class T>
class TinyDecomposition {
  using Method = TinyRightVectors<T>;

 public:
  TinyDecomposition(const Svd& problem, void* workspace) : p_{problem} {
    if (p_.longer > Method::kMostRows) by_steps_.emplace(problem, workspace);
  }

  std::size_t workspace_per_matrix() const {
    return by_steps_ ? by_steps_->workspace_per_matrix() : 0;
  }

  void run(const Svd::Buffers& buffers, Stream stream) const {
    if (by_steps_) return by_steps_->run(buffers, stream);
    const bool wide = p_.is_wide();
    Method::start({{p_.batch, View<const T>::of(buffers.a, p_.longer, p_.shorter, wide),
                    static_cast<Real<T>*>(buffers.values), nullptr, nullptr, buffers.info},
                   static_cast<T*>(wide ? buffers.vh : buffers.u),
                   static_cast<T*>(wide ? buffers.u : buffers.vh),
                   static_cast<int>(p_.u_cols()),
                   p_.transposes_u(),
                   p_.transposes_vh()},
                  stream);
  }

 private:
  const TallProblem p_;
  std::optional<Decomposition<T, Method>> by_steps_;
};

}  // namespace jaxlinalg::cuda::svd
