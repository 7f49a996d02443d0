// Reduces columns of a float32 matrix of up to 513 rows, in one block.
//
// As in LAPACK's xLATRD, the triangle is only read until the end of a panel, and its products are
// corrected by the panel's V and W. The tensor cores then apply those. A step multiplies by the
// column's raw tail t, which needs no norm, and so takes two barriers.
#pragma once

#include "cuda/common/scaling.cuh"
#include "cuda/eigh/cyclic_triangle.cuh"
#include "cuda/householder/reflection.cuh"

namespace jaxlinalg::cuda::eigh {

class CyclicReducer {
  using Triangle = CyclicTriangle;
  static constexpr int kOrder = Triangle::kOrder, kPanel = Triangle::kPanel;
  static constexpr int kTile = Triangle::kTile, kWarps = Triangle::kThreads / kWarp;
  static constexpr int kRows = kOrder / Triangle::kThreads;  // of the vectors, for each thread
  using Own = Vector<float, kRows>;
  static_assert(kWarps == kPanel);

 public:
  struct Shared {
    Triangle::Shared triangle;
    union {
      // Until its own step, a column of V has the triangle's.
      struct {
        float v[kPanel][kOrder], w[kPanel][kOrder];
      } panel;
      Triangle::Operands operands;
    };
    float tail[kOrder], diagonal[kPanel];
    // For each earlier step of the panel: v^T t, w^T t, and v and w at the pivot. Then t^T t.
    Pack<float> dots[kPanel];
    float quadratics[kWarps];
    int sizes[kWarps];
    float alpha[2];  // the entry above the tail, in even and in odd steps
  };

  JAXLINALG_INLINE explicit CyclicReducer(const Remainder<float>& p)
      : p_(p),
        matrix_(blockIdx.x),
        first_(Triangle::first_index(p.size - 1)),
        warp_(warp_index()),
        triangle_(shared().triangle, &p.a(matrix_, 0, 0), static_cast<int>(p.a.stride),
                  p.size - 1) {}

  JAXLINALG_INLINE void run() {
#pragma unroll
    for (int row = top(), e = 0; e < kRows; ++e, ++row)
      shared().tail[row] = row > first_ && row < end() ? entry(row, 0) : 0;
    if (threadIdx.x == 0) {
      shared().alpha[0] = entry(first_, 0);
      p_.diagonal(matrix_, 0, 0) = p_.a(matrix_, 0, 0);
    }
    triangle_.load();
#pragma unroll 1
    for (int k = 0; k < p_.steps; ++k) {
      const int pivot = first_ + k, j = k % kPanel;
      sync_block();
      if (j == 0) triangle_.copy_panel(pivot, shared().panel.v, shared().diagonal);
      multiply(pivot, j);
      sync_block();
      if ((warp_ + 1) * kWarp * kRows > pivot) reflect(pivot, j, k);
      if (j == kPanel - 1) finish_panel(k - j);
    }
    const int next = first_ + p_.steps;
    triangle_.store(next);
#pragma unroll
    for (int row = top(), e = 0; e < kRows; ++e, ++row) {
      if (row >= next && row < end())
        entry(row, p_.steps) = row == next ? shared().alpha[0] : shared().tail[row];
    }
  }

 private:
  JAXLINALG_INLINE static Shared& shared() { return *reinterpret_cast<Shared*>(shared_memory()); }
  JAXLINALG_INLINE static int lane() { return threadIdx.x % kWarp; }
  JAXLINALG_INLINE static int top() { return threadIdx.x * kRows; }
  JAXLINALG_INLINE int end() const { return first_ + p_.size - 1; }
  JAXLINALG_INLINE static Own& own(float* vector) {
    return *reinterpret_cast<Own*>(vector + top());
  }

  // In a row of the triangle, and a column of the whole remainder.
  JAXLINALG_INLINE float& entry(int row, int col) const {
    return p_.a(matrix_, row - first_ + 1, col);
  }

  // Besides A t, a warp takes the products of t with one step's vectors, and the last with itself.
  JAXLINALG_INLINE void multiply(int pivot, int j) {
    const float* const t = shared().tail;
    const float quadratic = 2 * triangle_.multiply(t, pivot / kTile);
    const bool last = warp_ == kWarps - 1;
    const float* const x = last ? t : shared().panel.v[warp_];
    const float* const y = last ? t : shared().panel.w[warp_];
    float sums[4] = {0, 0, quadratic}, at_pivot = 0;
    if (warp_ < j || last) {
      float parts[2][4] = {};
      at_pivot = (lane() == 0 ? x : y)[pivot];
#pragma unroll
      for (int first = 0; first < kOrder; first += 4 * kWarp) {
        const int row = first + 4 * lane();
        const auto read = [&](const float* vector) {
          return row + 4 > pivot ? load_pack(vector + row) : Pack<float>{};
        };
        const Pack<float> tail = read(t), v = read(x), w = read(y);
#pragma unroll
        for (int e = 0; e < 4; ++e) {
          parts[0][e] = fma(v.at[e], tail.at[e], parts[0][e]);
          parts[1][e] = fma(w.at[e], tail.at[e], parts[1][e]);
        }
      }
#pragma unroll
      for (int i = 0; i < 2; ++i)
        sums[i] = (parts[i][0] + parts[i][1]) + (parts[i][2] + parts[i][3]);
    }
    const float sum = lanes_sum<8>(lanes_scatter_sums<8>(sums));
    if (lane() == 16) shared().quadratics[warp_] = sum;
    if (lane() == 0 || lane() == 8) {
      shared().dots[warp_].at[lane() / 8] = sum;
      shared().dots[warp_].at[2 + lane() / 8] = at_pivot;
    }
  }

  JAXLINALG_INLINE static float quadratic() {
    float parts[kWarps];
    load_packs(parts, shared().quadratics);
    return ((parts[0] + parts[1]) + (parts[2] + parts[3])) +
           ((parts[4] + parts[5]) + (parts[6] + parts[7]));
  }

  // Entries of the triangle's product with t.
  template <int kCount>
  JAXLINALG_INLINE static Vector<float, kCount> product(int row) {
    Vector<float, kCount> total = {};
    const auto add = [&](const auto& parts) {
#pragma unroll
      for (const auto& each : parts) {
        const auto part = *reinterpret_cast<const Vector<float, kCount>*>(each + row);
#pragma unroll
        for (int e = 0; e < kCount; ++e) total.at[e] += part.at[e];
      }
    };
    add(shared().triangle.row_sums);
    add(shared().triangle.col_sums);
    return total;
  }

  // Makes v, w and the next tail. What it reads of finished rows may be anything.
  JAXLINALG_INLINE void reflect(int pivot, int j, int k) const {
    Shared& s = shared();
    const householder::Reflection<float> h(s.alpha[k % 2], s.dots[kWarps - 1].at[0]);
    const Own t = own(s.tail);
    Own a_t = product<kRows>(top()), a_e = own(s.panel.v[j]);
    float t_a_t = quadratic(), e_a_e = s.diagonal[j], e_a_t = product<1>(pivot).at[0];
#pragma unroll
    for (int i = 0; i < kPanel - 1; ++i) {
      if (i % 4 == 0 && i >= j) break;
      const Pack<float> dots = i < j ? s.dots[i] : Pack<float>{};
      const Own v = i < j ? own(s.panel.v[i]) : Own{}, w = i < j ? own(s.panel.w[i]) : Own{};
      const auto [v_t, w_t, v_e, w_e] = dots.at;
      t_a_t = fma(-2 * v_t, w_t, t_a_t);
      e_a_e = fma(-2 * v_e, w_e, e_a_e);
      e_a_t = fma(-v_e, w_t, fma(-w_e, v_t, e_a_t));
#pragma unroll
      for (int e = 0; e < kRows; ++e) {
        a_t.at[e] = fma(-v.at[e], w_t, fma(-w.at[e], v_t, a_t.at[e]));
        a_e.at[e] = fma(-v.at[e], w_e, fma(-w.at[e], v_e, a_e.at[e]));
      }
    }

    const householder::ReflectedUpdate<float> update(h, e_a_e, e_a_t, t_a_t);
    Own v, w, tail;
#pragma unroll
    for (int e = 0; e < kRows; ++e) {
      const int below = top() + e - pivot;
      const auto found = update.entries(below, t.at[e], a_t.at[e], a_e.at[e]);
      v.at[e] = found.v;
      w.at[e] = found.w;
      tail.at[e] = select(below > 1, found.next, 0.0f);
      if (below == 1) s.alpha[(k + 1) % 2] = found.next;
    }
    own(s.panel.v[j]) = v;
    own(s.panel.w[j]) = w;
    own(s.tail) = tail;
    if (threadIdx.x == Triangle::kThreads - 1) {
      const float diagonal = update.entries(0, 0, 0, e_a_e).next;
      p_.tau(matrix_, 0, k) = h.tau;
      p_.off_diagonal(matrix_, 0, k) = h.beta;
      p_.diagonal(matrix_, 0, k + 1) = diagonal;
      if (k == p_.steps - 1) entry(pivot, k + 1) = diagonal;
    }
  }

  // Stores the reflectors from `k` on, and applies them to the triangle.
  JAXLINALG_INLINE void finish_panel(int k) {
    Shared& s = shared();
    const bool live = top() + kRows > first_ + k;
    float vectors[kRows][2][kPanel];
    int size = 0;
#pragma unroll
    for (int i = 0; i < kPanel; ++i) {
      const Own v = live ? own(s.panel.v[i]) : Own{}, w = live ? own(s.panel.w[i]) : Own{};
#pragma unroll
      for (int e = 0; e < kRows; ++e) {
        vectors[e][0][i] = v.at[e];
        vectors[e][1][i] = w.at[e];
        size = larger(size, magnitude(w.at[e]));
      }
    }
#pragma unroll
    for (int e = 0; e < kRows; ++e) {
      if (live && top() + e < end()) store_packs(&entry(top() + e, k), vectors[e][0]);
    }
    size = lanes_max<kWarp>(size);
    if (lane() == 0) s.sizes[warp_] = size;
    sync_block();

#pragma unroll
    for (int warp = 0; warp < kWarps; ++warp) size = larger(size, s.sizes[warp]);
    const Scale<float> scales[2] = {{14}, Scale<float>::to(14, size)};
#pragma unroll
    for (int item = 0; item < 2 * kRows; ++item) {
      float (&x)[kPanel] = vectors[item / 2][item % 2];
#pragma unroll
      for (float& element : x) element *= scales[item % 2].factor();
#pragma unroll
      for (int part = 0; part < 2; ++part) {
        s.operands[2 * part + item % 2][Triangle::place(top() + item / 2)] = {
            take_halves(x[0], x[1]), take_halves(x[2], x[3]), take_halves(x[4], x[5]),
            take_halves(x[6], x[7])};
      }
    }
    sync_block();
    triangle_.update(s.operands, -scales[0].inverse() * scales[1].inverse(),
                     (first_ + k + kPanel) / kTile);
  }

  const Remainder<float>& p_;
  const int matrix_, first_, warp_;
  Triangle triangle_;
};

// The steps are whole tiles, and leave no more than lies in registers.
template <std::same_as<float> T>
__global__ void __launch_bounds__(CyclicTriangle::kThreads, 1) reduce_cyclic(Remainder<T> p) {
  await_earlier_kernels();
  CyclicReducer(p).run();
}

template <class T>
void launch_cyclic(std::int64_t batch, const Remainder<T>& rest, Stream stream) {
  if constexpr (std::is_same_v<T, float>) {
    launch<reduce_cyclic<T>>(
        {batch, CyclicTriangle::kThreads, sizeof(CyclicReducer::Shared), Start::kEarly}, stream,
        rest);
  }
}

// For a column of the whole batch, by the card's model, if the matrices fit.
template <class T>
std::int64_t cyclic_cycles(std::int64_t batch, int size, const Device& device) {
  using Triangle = CyclicTriangle;
  if (!std::is_same_v<T, float> || size - 1 > Triangle::kOrder ||
      sizeof(CyclicReducer::Shared) > device.shared_bytes)
    return std::numeric_limits<std::int64_t>::max();
  const auto& model = device.tuning->eigh.cyclic;
  const int tiles = Triangle::tiles_from(Triangle::first_index(size - 1) / Triangle::kTile);
  const int streamed = larger(0, tiles - Triangle::tiles_from(Triangle::kFirstCached));
  return ceil_div(batch, device.multiprocessors) *
         (model.fixed + (tiles - streamed) * model.tile + streamed * model.streamed_tile);
}

}  // namespace jaxlinalg::cuda::eigh
