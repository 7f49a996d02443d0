// The warps of Hopper's tiled Cholesky that sum a tile's update, 16 rows each, in the scaled
// matrix.
#pragma once

#include "cuda/cholesky/crew.cuh"
#include "cuda/common/mma.cuh"

namespace jaxlinalg::cuda {

// kParts is 2 for float32 accuracy. With 1, the columns left of the tile give only high halves.
template <int kParts>
class Multiplier {
 public:
  // `count` jobs and `turn` stages have gone before.
  JAXLINALG_INLINE Multiplier(const TileJob& job, int top, int count, unsigned turn)
      : crew_(Crew::shared()), job_(job), top_(top), count_(count), turn_(turn) {}

  JAXLINALG_INLINE void run() {
    // One long sum would lose small terms behind a large one, so it is subtracted in pieces.
    constexpr int kStepsPerPiece = 32 / kParts;
#pragma unroll 1
    for (int step = 0; step < job_.earlier_steps(); ++step, ++turn_) {
      add_step();
      if (step % kStepsPerPiece == kStepsPerPiece / 2) subtract_piece(step);
    }
    crew_.tile_fetched.wait(count_);
    follow_solvers();
  }

 private:
  static constexpr int kGroups = kHalfTile / kSlab;
  using Pair = Vector<float, 2>;

  JAXLINALG_INLINE static int lane() { return threadIdx.x % kWarp; }
  JAXLINALG_INLINE int row(int half) const { return top_ + lane() / 4 + 8 * half; }
  JAXLINALG_INLINE static int col(int slab) { return slab * kSlab + lane() % 4 * 2; }

  JAXLINALG_INLINE Pair& entries(int half, int slab) const {
    return *reinterpret_cast<Pair*>(&crew_.tile[row(half)][col(slab)]);
  }

  // The tensor cores truncate, so they sum one step from zero, with the small products first.
  JAXLINALG_INLINE void add_step() {
    const Crew::Stage& stage = crew_.await_stage(turn_);
    const int top = top_ / 64 * 64;
    if (top >= job_.part.rows) return crew_.release_stage(turn_);
    const Step& left = job_.on_diagonal() ? stage.right : stage.left;
    float part[kGroups][4];
    open_products();
#pragma unroll
    for (int term = 2 * kParts - 2; term >= 0; --term) {
#pragma unroll
      for (int k = 0; k < kHalfStep; k += 16) {
        start_half_product(part, left.parts[term / 2].from(top, k),
                           stage.right.parts[term % 2].from(0, k), term < 2 * kParts - 2 || k > 0);
      }
    }
    close_products();
    wait_for_products<0>();
    pin(part);
    crew_.release_stage(turn_);
#pragma unroll
    for (int i = 0; i < 4 * kGroups; ++i) sums_[i / 4][i % 4] += part[i / 4][i % 4];
  }

  JAXLINALG_INLINE void subtract_piece(int step) {
    if (step + 4 >= job_.earlier_steps()) return;
    crew_.tile_fetched.wait(count_);
    const float inverses[2] = {crew_.row_scales[row(0)].inverse(),
                               crew_.row_scales[row(1)].inverse()};
#pragma unroll
    for (int first = 0; first < kGroups; first += 4) {
      Pair values[4][2];
#pragma unroll
      for (int i = 0; i < 16; ++i) {
        const int slab = first + i / 4, half = i / 2 % 2;
        if (i % 2 == 0) values[i / 4][half] = entries(half, slab);
        float& value = values[i / 4][half].at[i % 2];
        value = fma(-sums_[slab][i % 4] * inverses[half],
                    crew_.col_scales[col(slab) + i % 2].inverse(), value);
        sums_[slab][i % 4] = 0;
      }
#pragma unroll
      for (int i = 0; i < 8; ++i) entries(i % 2, first + i / 2) = values[i / 2][i % 2];
    }
  }

  // Right-looking within the tile: hands each slab to the solvers, and adds what they make of it to
  // the later ones. The sums move down by a slab each time, which lets the loop stay rolled.
  JAXLINALG_INLINE void follow_solvers() {
    constexpr int kBoth = Crew::kSolvers + Crew::kMultipliers;
    const int slabs = job_.slabs();
    const int wanted = top_ >= job_.part.rows ? 0
                       : job_.on_diagonal()   ? smaller(slabs, top_ / kSlab + 2)
                                              : slabs;
    const float scales[2] = {crew_.row_scales[row(0)].factor(), crew_.row_scales[row(1)].factor()};
    float given[4];
    const auto read = [&](int slab) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const Pair pair = entries(half, slab);
#pragma unroll
        for (int e = 0; e < 2; ++e)
          given[2 * half + e] =
              pair.at[e] * scales[half] * crew_.col_scales[col(slab) + e].factor();
      }
    };
    const auto write = [&](int slab) {
#pragma unroll
      for (int i = 0; i < 4; i += 2)
        entries(i / 2, slab) = {given[i] - sums_[0][i], given[i + 1] - sums_[0][i + 1]};
    };
    read(0);
    write(0);
    pass_by(Crew::kSlabUpdated, kBoth);

    // The rows that the lane points load_four_words to, in the first slab.
    const int part = sizeof(StepPart) / sizeof(SlabRow);
    const SlabRow* const own =
        crew_.solved.rows() + lane() / 16 * part + StepPart::place(top_ + lane() % 16, 0);
    const int other =
        (1 - lane() / 8 % 2) * part + StepPart::place(lane() / 16 * 8 + lane() % 8, 0);
    const SlabRow* right = crew_.solved.rows() + other;
#pragma unroll 1
    for (int slab = 0; slab < slabs; ++slab) {
      const int within = slab % kSlabsPerStep, next = slab + 1;
      if (!job_.on_diagonal() && within == 0) right = crew_.await_stage(turn_).right.rows() + other;
      if (next < wanted) {
        read(next);
        const SlabRow* const later = right + StepPart::place(next * kSlab, within);
        sync_at(Crew::kSlabSolved, kBoth);
        unsigned a[4];
        load_four_words(own[StepPart::place(0, within)].at, a[0], a[2], a[1], a[3]);
        add_slab<0, 2>(a, later);
        write(next);
        pass_by(Crew::kSlabUpdated, kBoth);
        if (next + 2 < wanted) add_slab<2, 8>(a, later);
        if (next + 8 < wanted) add_slab<8, kGroups - 1>(a, later);
      } else {
        sync_at(Crew::kSlabSolved, kBoth);
        if (next < slabs) pass_by(Crew::kSlabUpdated, kBoth);
      }
      if (!job_.on_diagonal() && within == kSlabsPerStep - 1) crew_.release_stage(turn_++);
    }
  }

  // `a` has the high and the low halves of the top rows, and then of the bottom ones. A product of
  // depth 16 takes both parts at once.
  template <int kBegin, int kEnd>
  JAXLINALG_INLINE void add_slab(const unsigned (&a)[4], const SlabRow* right) {
    const unsigned swapped[4] = {a[1], a[0], a[3], a[2]};
    unsigned b[kGroups][2];
#pragma unroll
    for (int i = kBegin; i < kEnd; i += 2) {
      load_four_words(right[StepPart::place(i * kSlab, 0)].at, b[i][0], b[i][1], b[i + 1][0],
                      b[i + 1][1]);
    }
    float part[kGroups][4] = {};
#pragma unroll
    for (int i = kBegin; i < kEnd; ++i) mma_half(part[i], a, a + 2, b[i]);
#pragma unroll
    for (int i = kBegin; i < kEnd; ++i) mma_half(part[i], swapped, swapped + 2, b[i]);
#pragma unroll
    for (int i = 4 * kBegin; i < 4 * kEnd; ++i)
      sums_[i / 4][i % 4] = sums_[i / 4 + 1][i % 4] + part[i / 4][i % 4];
  }

  Crew& crew_;
  const TileJob job_;
  const int top_, count_;
  unsigned turn_;
  float sums_[kGroups][4] = {};
};

}  // namespace jaxlinalg::cuda
