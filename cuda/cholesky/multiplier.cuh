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
    constexpr int kStagesPerPiece = 16;
    const int stages = job_.earlier_stages<kParts>();
#pragma unroll 1
    for (int stage = 1; stage <= stages; ++stage, ++turn_) {
      add_stage();
      if (stage % kStagesPerPiece == 0 && stage + 2 < stages) subtract_piece();
    }
    crew_.tile_fetched.wait(count_);
    job_.on_diagonal() ? follow_solvers<true>() : follow_solvers<false>();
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

  JAXLINALG_INLINE void add_stage() {
    const Crew::Stage& stage = crew_.await_stage(turn_);
    const int top = top_ / 64 * 64;
    if (top >= job_.part.rows) return crew_.release_stage(turn_);
    const BlockedHalves left(
        (job_.on_diagonal() ? stage.right : stage.left).parts[0].blocks[top / 8]);
    const BlockedHalves right(&stage.right);
    const auto start = [&](float (&c)[kGroups][4], int left_part, int right_part, bool accumulate) {
#pragma unroll
      for (int slab = 0; slab < kSlabsPerStep; slab += 2) {
        const int offset = StepPart::place(0, slab) * sizeof(SlabRow);
        start_half_product(c, left + (left_part * sizeof(StepPart) + offset),
                           right + (right_part * sizeof(StepPart) + offset),
                           accumulate || slab > 0);
      }
    };
    const auto finish = [&](float (&c)[kGroups][4]) {
      close_products();
      wait_for_products<0>();
      pin(c);
      crew_.release_stage(turn_);
    };
    if constexpr (kParts == 1) {
      pin(sums_);
      open_products();
      start(sums_, 0, 0, true);
      start(sums_, 1, 1, true);
      finish(sums_);
    } else {
      // The tensor cores truncate, so they sum one step from zero, with the small products first.
      float part[kGroups][4];
      open_products();
      start(part, 1, 0, false);
      start(part, 0, 1, true);
      start(part, 0, 0, true);
      finish(part);
#pragma unroll
      for (int i = 0; i < 4 * kGroups; ++i) sums_[i / 4][i % 4] += part[i / 4][i % 4];
    }
  }

  JAXLINALG_INLINE void subtract_piece() {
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
  template <bool kFactors>
  JAXLINALG_INLINE void follow_solvers() {
    constexpr int kBoth = Crew::kSolvers + Crew::kMultipliers,
                  kPart = sizeof(StepPart) / sizeof(SlabRow);
    const int slabs = kFactors ? job_.slabs() : kGroups;
    const int wanted = top_ >= job_.part.rows ? 0
                       : kFactors             ? smaller(slabs, top_ / kSlab + 2)
                                              : slabs;
    Handover next{&entries(0, 0),
                  &crew_.col_scales[col(0)],
                  {crew_.row_scales[row(0)].factor(), crew_.row_scales[row(1)].factor()}};
    next.read();
    next.write(sums_[0]);
    pass_by(Crew::kSlabUpdated, kBoth);

    // The rows that the lane points load_four_words to: its own in the first slab, and those that
    // give the second slab's columns, with the low halves first.
    const SlabRow* const own = crew_.solved.rows() + StepPart::place(top_ + lane() % 16, 0);
    const SlabRow *const high_low = own + lane() / 16 * kPart, *const low_high =
                                                                   own + (1 - lane() / 16) * kPart;
    int other =
        (1 - lane() / 8 % 2) * kPart + StepPart::place(kSlab + lane() / 16 * 8 + lane() % 8, 0);
    int later = wanted - 1, unsolved = slabs;
#pragma unroll 1
    for (; unsolved > 0; other += StepPart::place(kHalfStep, 0)) {
      const SlabRow* right =
          (kFactors ? crew_.solved : crew_.await_stage(turn_).right).rows() + other;
      int within = 0;
#pragma unroll 1
      for (; within < kHalfStep && later > 0;
           within += kSlab, --later, --unsolved, right += StepPart::place(kSlab, 1)) {
        next.read();
        sync_at(Crew::kSlabSolved, kBoth);
        unsigned a[2][4];
        load_four_words(high_low[within].at, a[0][0], a[0][2], a[0][1], a[0][3]);
        load_four_words(low_high[within].at, a[1][0], a[1][2], a[1][1], a[1][3]);
        add_slab<0, 2>(a, right);
        next.write(sums_[0]);
        pass_by(Crew::kSlabUpdated, kBoth);
        if (later > 2) add_slab<2, 6>(a, right);
        if (later > 6) add_slab<6, 10>(a, right);
        if (later > 10) add_slab<10, kGroups - 1>(a, right);
      }
#pragma unroll 1
      for (; within < kHalfStep && unsolved > 0; within += kSlab) {
        sync_at(Crew::kSlabSolved, kBoth);
        if (--unsolved > 0) pass_by(Crew::kSlabUpdated, kBoth);
      }
      if (!kFactors) crew_.release_stage(turn_++);
    }
  }

  // Takes the sums from the lane's entries of one slab after the other, and leaves them scaled.
  struct Handover {
    Pair* top;
    const Scale<float>* col_scales;
    float row_factors[2], given[4];

    JAXLINALG_INLINE Pair& pair(int half) const {
      return top[half * 8 * sizeof(Crew::Rows::Row) / sizeof(Pair)];
    }

    JAXLINALG_INLINE void read() {
      const auto scales = *reinterpret_cast<const Vector<Scale<float>, 2>*>(col_scales);
      const Pair pairs[2] = {pair(0), pair(1)};
#pragma unroll
      for (int i = 0; i < 4; ++i)
        given[i] = pairs[i / 2].at[i % 2] * row_factors[i / 2] * scales.at[i % 2].factor();
    }

    JAXLINALG_INLINE void write(const float (&sums)[4]) {
#pragma unroll
      for (int i = 0; i < 4; i += 2) pair(i / 2) = {given[i] - sums[i], given[i + 1] - sums[i + 1]};
      top += kSlab / 2;
      col_scales += kSlab;
    }
  };

  // A product of depth 16 takes both parts at once: a[0] has them in the other order than `right`,
  // and a[1] in the same.
  template <int kBegin, int kEnd>
  JAXLINALG_INLINE void add_slab(const unsigned (&a)[2][4], const SlabRow* right) {
    unsigned b[kGroups][2];
#pragma unroll
    for (int i = kBegin; i < kEnd; i += 2) {
      load_four_words(right[StepPart::place(i * kSlab, 0)].at, b[i][0], b[i][1], b[i + 1][0],
                      b[i + 1][1]);
    }
    float part[kGroups][4];
#pragma unroll
    for (int i = kBegin; i < kEnd; ++i) mma_half_afresh(part[i], a[0], a[0] + 2, b[i]);
#pragma unroll
    for (int i = kBegin; i < kEnd; ++i) mma_half(part[i], a[1], a[1] + 2, b[i]);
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
