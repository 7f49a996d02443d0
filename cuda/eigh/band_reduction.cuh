// The first stage: from a dense Hermitian matrix to a band, by QR of the panels below the band.
//
// With Q = I - V T V^H and X = A V T, the rest becomes Q^H A Q = A - V W^H - W V^H, where
// W = X - V (T^H V^H X) / 2. Both triangles of A are kept, so these are all plain products.
#pragma once

#include "cuda/common/clear.cuh"
#include "cuda/common/elementwise.cuh"
#include "cuda/common/mirror.cuh"
#include "cuda/householder/block_reflector.cuh"

namespace jaxlinalg::cuda::eigh {

// Writes V^H twice, with its ones and zeros, from reflectors in LAPACK's compact form.
template <class T>
struct SpellOutReflectors {
  static constexpr int kRows = 8;
  Matrices<const T> compact;
  Matrices<T> first, second;

  JAXLINALG_INLINE void operator()(const Run<kRows>& run) const {
    run.map([&](std::int64_t k) { return compact(run.matrix, run.col, k); },
            [&](std::int64_t k, T entry) {
              first(run.matrix, k, run.col) = second(run.matrix, k, run.col) =
                  select(run.col > k, conj(entry), from_real<T>(run.col == k));
            });
  }
};

template <class T, int kBand>
class BandReduction {
  using Panels = householder::PanelPlan<T>;

 public:
  BandReduction() = default;

  // `n` is a multiple of kBand. Of `a` only the lower triangle is given. It ends up with the band,
  // and below that the reflectors of a QR of the matrix without its first kBand rows.
  BandReduction(std::int64_t batch, int n, Matrices<T> a, Matrices<T> tau, BumpAllocator& allocator)
      : batch_(batch), n_(n), a_(a), tau_(tau) {
    slots_ = allocator.take<std::uint64_t>(1, Panels::slot_words(n));
    stack_ = allocator.take<T>(3 * kBand, n);
    scratch_ = allocator.take<T>(smaller(n / 4, 8 * kBand), n);
  }

  void run(Stream stream) const {
    if (n_ == kBand) return;
    mirror_in_place<Mirror::kFromLower>(batch_, n_, a_, stream);
    if (slots_.stride > 0) clear(batch_, slots_, stream);
    factor(0, stream);
    for (int first = 0, next = kBand; next < n_; first = next, next += kBand) {
      weigh(first, stream);
      const int far = next + kBand;
      if (const int held = held_beside_update(next); held > 0) {
        update(next, next, kBand, 0, stream);
        fork_join(
            stream, [&] { factor(next, stream); },
            [&](Stream side) { update(next, far, n_ - far, held, side); });
      } else {
        update(next, next, n_ - next, 0, stream);
        if (far < n_) factor(next, stream);
      }
    }
  }

 private:
  // Column `first` has its pivot in row `first` + kBand.
  householder::Panel<T> panel(int first, int cols) const {
    return {batch_,
            n_ - kBand - first,
            cols,
            a_.from(first + kBand, first),
            tau_.from(0, first),
            slots_,
            static_cast<unsigned>(first)};
  }

  householder::BlockReflector<T> reflectors(const householder::Panel<T>& panel) const {
    return {batch_, panel.rows, panel.cols, panel.a, panel.tau, stack_.from(kBand, 0), scratch_};
  }

  void factor(int first, Stream stream) const {
    const Panels plan = Panels::of(panel(first, kBand));
    for (int done = 0; done < kBand; done += plan.width) {
      const householder::Panel<T> part = panel(first + done, smaller(plan.width, kBand));
      plan.factor(part, stream);
      if (const int rest = kBand - done - part.cols; rest > 0)
        reflectors(part).reduce_neighbours(part.a.from(0, part.cols), rest, stream);
    }
  }

  // The multiprocessors that the panel from `first` holds, or 0 unless it is worth factoring beside
  // the update before it. Only one in a single part can be, since it needs no products.
  int held_beside_update(int first) const {
    const Device& device = current_device();
    const householder::Panel<T> next = panel(first, kBand);
    const std::int64_t bytes = batch_ * next.rows * next.rows * std::int64_t{sizeof(T)};
    if (bytes / device.multiprocessors < device.tuning->qr.least_ahead_each) return 0;
    const Panels plan = Panels::of(next);
    return plan.width >= kBand ? plan.held(batch_) : 0;
  }

  // Stacks V^H, W^H and V^H again, from column kBand on. The upper two are then the update's left
  // factor, and the lower two its right. The squares before them hold the small matrices.
  void weigh(int first, Stream stream) const {
    const householder::BlockReflector<T> block = reflectors(panel(first, kBand));
    const std::int64_t rows = block.rows;
    const Matrices<T> v = stack_.from(0, kBand), w = v.from(kBand, 0), middle = stack_;
    const auto multiply_by_t_adjoint = [&](Matrices<T> weights, std::int64_t cols) {
      householder::Substitution<T>{kBand, cols, true, block.gram, block.tau, weights}.run(batch_,
                                                                                          stream);
    };
    elementwise(batch_, kBand, rows, SpellOutReflectors<T>{block.vectors, v, w.from(kBand, 0)},
                stream);
    // The rest of A adjoins V, so one product gives both the Gram matrix and V^H A.
    gemm::multiply(block.projection({block.vectors, false, Triangle::kUnitLower, kBand},
                                    kBand + rows, block.gram),
                   stream);
    multiply_by_t_adjoint(w, rows);
    gemm::Product<T> inner{batch_, kBand, kBand, rows, {v}, {w, true}, middle};
    inner.scratch = scratch_;
    gemm::multiply(inner, stream);
    multiply_by_t_adjoint(middle, kBand);
    gemm::multiply(gemm::Product<T>{batch_, kBand, rows, kBand, {middle}, {v}, w, -0.5, true},
                   stream);
  }

  // Of `cols` columns from the diagonal entry `corner` down. The stack begins at row `top` of A.
  void update(int top, int corner, int cols, int reserved, Stream stream) const {
    const Matrices<T> left = stack_.from(0, kBand + corner - top);
    gemm::Product<T> product{batch_,
                             n_ - corner,
                             cols,
                             2 * kBand,
                             {left, true},
                             {left.from(kBand, 0)},
                             a_.from(corner, corner),
                             -1,
                             true};
    product.reserved = reserved;
    gemm::multiply(product, stream);
  }

  std::int64_t batch_ = 0;
  int n_ = 0;
  Matrices<T> a_, tau_, stack_, scratch_;
  Matrices<std::uint64_t> slots_;
};

}  // namespace jaxlinalg::cuda::eigh
