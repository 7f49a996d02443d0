// The warp that owns 64 rows of a panel's vectors. It finds each reflector for itself.
//
// All that does not need the product with the image is done while other warps take that. The
// columns and the diagonal come in float32.
#pragma once

#include "cuda/common/scaling.cuh"
#include "cuda/eigh/half_exchange.cuh"
#include "cuda/householder/reflection.cuh"

namespace jaxlinalg::cuda::eigh {

class HalfOwner {
  using Pair = HalfVectors::Pair;
  using Scalars = HalfExchange::Scalars;
  static constexpr int kWidth = HalfPanels::kWidth, kRows = HalfVectors::kRows;
  static constexpr float kUnit = HalfVectors::kUnit;

 public:
  // `warp` counts the block's owners.
  JAXLINALG_INLINE HalfOwner(const HalfPanel& p, int matrix, int block, int warp)
      : p_(p),
        exchange_(p.layout),
        matrix_(matrix),
        block_(block),
        warp_(warp),
        top_(block * p.layout.slice() + warp * kRows),
        vectors_(exchange_.vectors()[warp]) {}

  JAXLINALG_INLINE void run() {
    vectors_.column[lane()] = {};
    if (is_live()) {
      next_ = *column(0);
      diagonal_ = *column(kWidth + 1);
      copy_async(vectors_.column + lane(), column(1));
    }
    share_tail(0);
    vectors_.clear();
#pragma unroll 1
    for (int j = 0; j < kWidth; ++j) {
      share_scalars(j);
      head().added.arrive();
      reflect(j);
    }
    store_results();
  }

 private:
  JAXLINALG_INLINE static HalfExchange::Head& head() { return HalfExchange::head(); }
  JAXLINALG_INLINE static int lane() { return threadIdx.x % kWarp; }
  JAXLINALG_INLINE int row() const { return top_ + 2 * lane(); }  // the first of the lane's two
  JAXLINALG_INLINE bool is_live() const { return row() < p_.layout.padded(); }

  // The lane's entries.
  JAXLINALG_INLINE const Pair* column(int index) const {
    return reinterpret_cast<const Pair*>(&p_.scratch.columns(matrix_, index, row()));
  }

  // Rounding the tail changes the matrix a little, and leaves the reflector exact.
  JAXLINALG_INLINE void share_tail(int j) {
    t_ =
        pack_halves(select(row() > j + 1, next_.at[0], 0.0f), select(row() > j, next_.at[1], 0.0f));
    vectors_.tail[lane() / 4].at[lane() % 4] = t_;
    sync_warp();
    const Halves part = vectors_.tail[lane() % 8];
#pragma unroll
    for (int first = 0; first < kLargestCluster; first += 4) {
      if (const int block = first + lane() / 8; block < p_.layout.blocks)
        head().tail_arrived.store_async(part, exchange_.tail() + top_ / 8 + lane() % 8, block);
    }
  }

  JAXLINALG_INLINE void share_scalars(int j) {
    const int pivot = j + 1, owners = p_.layout.owners, blocks = p_.layout.owning_blocks;
    wait_for_copies();
    a_e_ = vectors_.column[lane()];
    if (is_live() && row() >= pivot && pivot < kWidth)
      copy_async(vectors_.column + lane(), column(pivot + 1));
    const float t[2] = {first_half(t_), second_half(t_)};
    float sum = lanes_scatter_sums<1>(
        {fma(t[0], t[0], t[1] * t[1]), fma(a_e_.at[0], t[0], a_e_.at[1] * t[1])});
#pragma unroll
    for (int mask = 2; mask < kWarp; mask *= 2) sum += shuffle_xor(sum, mask);
    const Pair dots = vectors_.dots(j, t_);

    head().tail_arrived.wait(j);
    // The tail implies this, but by way of other blocks, which racecheck does not follow.
    head().added.wait(j - 1);
    Scalars* const own = exchange_.of_owners();
    own[warp_][lane()] = {dots.at[0], dots.at[1],
                          fma(diagonal_.at[0], t[0] * t[0], diagonal_.at[1] * (t[1] * t[1])), sum};
    if (top_ == 0) {
      const auto of_pivot = [&](const Pair& x) {
        return shuffle(select(pivot % 2, x.at[1], x.at[0]), pivot / 2, kWarp);
      };
      const Pair entries = vectors_.entries(pivot);
      own[owners][lane()] = {entries.at[0], entries.at[1], of_pivot(next_), of_pivot(diagonal_)};
      if (lane() == j / 2) p_.diagonal(matrix_, 0, j) = select(j % 2, next_.at[1], next_.at[0]);
    }
    head().dotted.arrive();
    if (warp_ == owners - 1 && lane() == 0) {
      const int rows = smaller(p_.layout.slice(), p_.layout.padded() - block_ * p_.layout.slice());
      head().scalars_arrived.expect_tx((blocks + 1) * sizeof(Scalars));
      head().sums_arrived.expect_tx(p_.layout.blocks * (rows + 1) * sizeof(float));
    }
    sync_warp();
    if (warp_ >= blocks) return;
    head().dotted.wait(j);
    const Pack<float> total = sum_packs(own[0][lane()].at, 4 * kWarp, owners);
    Scalars* const inbox = exchange_.of_blocks();
#pragma unroll 1
    for (int block = warp_; block < blocks; block += owners) {
      head().scalars_arrived.store_async(total, inbox[block_] + lane(), block);
      if (block_ == 0)
        head().scalars_arrived.store_async(own[owners][lane()], inbox[blocks] + lane(), block);
    }
  }

  // With B for the matrix as it should be, B x = A x - kUnit (u z^T + z u^T) x, for x = t and for
  // the pivot's unit vector e.
  JAXLINALG_INLINE void reflect(int j) {
    const int pivot = j + 1, blocks = p_.layout.owning_blocks;
    head().scalars_arrived.wait(j);
    const Scalars* const inbox = exchange_.of_blocks();
    const Pack<float> sums = sum_packs(inbox[0][lane()].at, 4 * kWarp, blocks),
                      at_pivot = inbox[blocks][lane()];
    const auto [u_t, z_t, quadratic, own] = sums.at;
    const auto [u_e, z_e, alpha, pivot_entry] = at_pivot.at;
    const float other = shuffle_xor(own, 1), square = select(lane() % 2, other, own);
    const Scale<float> unit_tail{Scale<float>::to(0, magnitude(square)).exponent >> 1};
    float t_b_t = lanes_sum<kWarp>(fma(-2 * kUnit * u_t, z_t, quadratic));
    const float e_b_t =
        fma(lanes_sum<kWarp>(fma(u_e, z_t, z_e * u_t)), -kUnit, select(lane() % 2, own, other));
    const float e_b_e = fma(lanes_sum<kWarp>(u_e * z_e), -2 * kUnit, pivot_entry);
    const householder::Reflection<float> h(alpha, square);
    const auto [of_tail, of_pivot] =
        vectors_.combine(j, {u_t * unit_tail.factor(), z_t * unit_tail.factor()}, {u_e, z_e});
    const float t[2] = {first_half(t_), second_half(t_)};
    float b_t[2], b_e[2], w[2];
#pragma unroll
    for (int e = 0; e < 2; ++e) {
      b_t[e] = fma(of_tail.at[e], -kUnit * unit_tail.inverse(), diagonal_.at[e] * t[e]);
      b_e[e] = fma(of_pivot.at[e], -kUnit, a_e_.at[e]);
    }

    head().sums_arrived.wait(j);
    float parts[4][4];
#pragma unroll
    for (int i = 0; i < 4; ++i) load_packs(parts[i], head().quadratics + 4 * i);
    const Pair a_t = sum_vectors<2>(exchange_.sums() + warp_ * kRows + 2 * lane(),
                                    p_.layout.slice(), p_.layout.blocks);
#pragma unroll
    for (const auto& part : parts) t_b_t += (part[0] + part[1]) + (part[2] + part[3]);
    const householder::ReflectedUpdate<float> update(h, e_b_e, e_b_t, t_b_t);
#pragma unroll
    for (int e = 0; e < 2; ++e) {
      const auto found = update.entries(row() + e - pivot, t[e],
                                        b_t[e] + select(is_live(), a_t.at[e], 0.0f), b_e[e]);
      next_.at[e] = found.next;
      w[e] = select(row() + e > pivot, found.w, 0.0f);
    }
    if (pivot < kWidth) share_tail(pivot);
    keep(j, h, alpha, t, w);
  }

  JAXLINALG_INLINE void keep(int j, const householder::Reflection<float>& h, float alpha,
                             const float (&t)[2], const float (&w)[2]) {
    const auto to_u = Scale<float>::to(HalfVectors::kExponent, magnitude(alpha - h.beta));
    const float to_v = h.to_vector * to_u.inverse(), to_z = to_v / kUnit;
    float z[2] = {w[0] * to_z, w[1] * to_z};
    const unsigned u = pack_halves(t[0] * to_u.factor(), t[1] * to_u.factor());
    const unsigned high = take_halves(z[0], z[1]);
    vectors_.set(j, u, high);
    store_operands(j, u, u);
    store_operands(kWidth + j, high, pack_halves(z[0], z[1]));
    if (HalfVectors::step() == j) to_v_ = to_v, tau_ = h.tau, beta_ = h.beta;
  }

  // The update is to leave the column after the panel alone, which the last step makes.
  JAXLINALG_INLINE void store_operands(int index, unsigned firsts, unsigned seconds) const {
    if (!is_live()) return;
    *reinterpret_cast<Vector<unsigned, 2>*>(&p_.scratch.operands(matrix_, index, row())) = {
        row() == kWidth ? 0 : (firsts & 0xffff) | seconds << 16,
        firsts >> 16 | (seconds & 0xffff0000)};
  }

  JAXLINALG_INLINE void store_results() const {
    sync_warp();
#pragma unroll
    for (int e = 0; e < 2; ++e) {
      if (row() >= kWidth && is_live()) p_.a(matrix_, row() + e, kWidth) = next_.at[e];
    }
    const int step = HalfVectors::step();
    if (top_ == 0) {
      p_.tau(matrix_, 0, step) = tau_;
      p_.off_diagonal(matrix_, 0, step) = beta_;
    }
    float* target = &p_.a(matrix_, top_, step);
#pragma unroll 16
    for (int i = 0; i < kRows; ++i, target += p_.a.stride) {
      const float v = vectors_.entries(i).at[0] * to_v_;
      if (top_ + i > step + 1 && top_ + i < p_.size) *target = v;
    }
  }

  const HalfPanel& p_;
  const HalfExchange exchange_;
  const int matrix_, block_, warp_, top_;  // the warp's first row
  HalfVectors& vectors_;
  // The lane's entries of the column that is being reduced, of the pivot's column as it was before
  // the panel, and of the diagonal likewise.
  Pair next_ = {}, a_e_, diagonal_ = {};
  unsigned t_;
  float to_v_ = 0, tau_ = 0, beta_ = 0;  // of the lane's step, whose v is u times the first
};

}  // namespace jaxlinalg::cuda::eigh
