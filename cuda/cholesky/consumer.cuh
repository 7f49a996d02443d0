// The consumer warps of Hopper's tiled Cholesky, which sum a tile's update with wgmma, 16 rows
// each, in the scaled matrix.
#pragma once

#include "cuda/cholesky/shared_storage.cuh"
#include "cuda/common/mma.cuh"

namespace jaxlinalg::cuda::cholesky {

// kParts is 2 for float32 accuracy. With 1, the columns left of the tile give only high halves.
template <int kParts>
class Consumer {
 public:
  // `count` jobs and `turn` stages have gone before.
  JAXLINALG_INLINE Consumer(const TileJob& job, int top, int count, unsigned turn)
      : storage_(SharedStorage::get()), job_(job), top_(top), count_(count), turn_(turn) {}

  JAXLINALG_INLINE void run() {
    // One long sum would lose small terms behind a large one, so it is subtracted in pieces.
    constexpr int kStagesPerPiece = 16;
    const int stages = job_.earlier_stages<kParts>();
#pragma unroll 1
    for (int stage = 1; stage <= stages; ++stage, ++turn_) {
      add_stage();
      if (stage % kStagesPerPiece == 0 && stage + 2 < stages) subtract_piece();
    }
    storage_.tile_fetched.wait(count_);
    job_.on_diagonal() ? follow_factoring() : follow_solving();
  }

 private:
  static constexpr int kGroups = kHalfTile / kSlab;
  using Pair = Vector<float, 2>;

  JAXLINALG_INLINE static int lane() { return threadIdx.x % kWarp; }
  JAXLINALG_INLINE int row(int half) const { return top_ + lane() / 4 + 8 * half; }
  JAXLINALG_INLINE static int col(int slab) { return slab * kSlab + lane() % 4 * 2; }

  JAXLINALG_INLINE Pair& entries(int half, int slab) const {
    return *reinterpret_cast<Pair*>(storage_.tile.valid_row(row(half)) + col(slab));
  }

  JAXLINALG_INLINE void add_stage() {
    const SharedStorage::Stage& stage = storage_.await_stage(turn_);
    const int top = top_ / 64 * 64;
    if (top >= job_.part.rows) return storage_.release_stage(turn_);
    const UnswizzledDescriptor<32> left(
        (job_.on_diagonal() ? stage.right : stage.left).parts[0].blocks[top / 8]);
    const UnswizzledDescriptor<32> right(&stage.right);
    const auto start = [&](float (&c)[kGroups][4], int left_part, int right_part, bool accumulate) {
#pragma unroll
      for (int slab = 0; slab < kSlabsPerStep; slab += 2) {
        const int offset = StepPart::place(0, slab) * sizeof(SlabRow);
        wgmma_f16(c, left + (left_part * sizeof(StepPart) + offset),
                  right + (right_part * sizeof(StepPart) + offset), accumulate || slab > 0);
      }
    };
    const auto finish = [&](float (&c)[kGroups][4]) {
      wgmma_commit();
      wgmma_wait<0>();
      fence_operand(c);
      storage_.release_stage(turn_);
    };
    if constexpr (kParts == 1) {
      fence_operand(sums_);
      wgmma_fence();
      start(sums_, 0, 0, true);
      start(sums_, 1, 1, true);
      finish(sums_);
    } else {
      // The tensor cores truncate, so they sum one step from zero, with the small products first.
      float part[kGroups][4];
      wgmma_fence();
      start(part, 1, 0, false);
      start(part, 0, 1, true);
      start(part, 0, 0, true);
      finish(part);
#pragma unroll
      for (int i = 0; i < 4 * kGroups; ++i) sums_[i / 4][i % 4] += part[i / 4][i % 4];
    }
  }

  JAXLINALG_INLINE void subtract_piece() {
    storage_.tile_fetched.wait(count_);
    const float inverses[2] = {storage_.row_scales[row(0)].inverse(),
                               storage_.row_scales[row(1)].inverse()};
#pragma unroll
    for (int first = 0; first < kGroups; first += 4) {
      Pair values[4][2];
#pragma unroll
      for (int i = 0; i < 16; ++i) {
        const int slab = first + i / 4, half = i / 2 % 2;
        if (i % 2 == 0) values[i / 4][half] = entries(half, slab);
        float& value = values[i / 4][half].at[i % 2];
        value = fma(-sums_[slab][i % 4] * inverses[half],
                    storage_.col_scales[col(slab) + i % 2].inverse(), value);
        sums_[slab][i % 4] = 0;
      }
#pragma unroll
      for (int i = 0; i < 8; ++i) entries(i % 2, first + i / 2) = values[i / 2][i % 2];
    }
  }

  // Takes the sums from the lane's entries of kSlabs slabs after the others, and leaves them
  // scaled.
  template <int kSlabs>
  class Handover {
   public:
    // Hands over the first at once.
    JAXLINALG_INLINE explicit Handover(const Consumer& m)
        : top_(&m.entries(0, 0)),
          col_scales_(&m.storage_.col_scales[col(0)]),
          row_factors_{m.storage_.row_scales[m.row(0)].factor(),
                       m.storage_.row_scales[m.row(1)].factor()} {
      read();
      write(m.sums_);
    }

    JAXLINALG_INLINE void read() {
#pragma unroll
      for (int s = 0; s < kSlabs; ++s, col_scales_ += kSlab) {
        const auto scales = *reinterpret_cast<const Vector<Scale<float>, 2>*>(col_scales_);
        const Pair pairs[2] = {pair(0, s), pair(1, s)};
#pragma unroll
        for (int i = 0; i < 4; ++i)
          given_[s][i] = pairs[i / 2].at[i % 2] * row_factors_[i / 2] * scales.at[i % 2].factor();
      }
    }

    JAXLINALG_INLINE void write(const float (&sums)[kGroups][4]) {
#pragma unroll
      for (int s = 0; s < kSlabs; ++s) {
#pragma unroll
        for (int i = 0; i < 4; i += 2)
          pair(i / 2, s) = {given_[s][i] - sums[s][i], given_[s][i + 1] - sums[s][i + 1]};
      }
      top_ += kSlabs * kSlab / 2;
      SharedStorage::report_updated();
    }

   private:
    JAXLINALG_INLINE Pair& pair(int half, int slab) const {
      return top_[(PermutedTile::offset(8 * half) + slab * kSlab) / 2];
    }

    Pair* top_;
    const Scale<float>* col_scales_;
    float row_factors_[2], given_[kSlabs][4];
  };

  // Right-looking within the tile: hands each slab to the epilogue, and adds what that makes of it
  // to the later ones. The sums move down by a slab each time, which lets the loop stay rolled. A
  // product of depth 16 takes both parts of a slab at once.
  JAXLINALG_INLINE void follow_factoring() {
    const int slabs = job_.slabs(),
              wanted = top_ < job_.part.rows ? smaller(slabs, top_ / kSlab + 2) : 1;
    Handover<1> next(*this);
    const SlabRow* const high_low = own_rows() + lane() / 16 * Step::kLow;
    const SlabRow* const low_high = own_rows() + (1 - lane() / 16) * Step::kLow;
    const SlabRow* later_rows = storage_.solved.rows() + (1 - lane() / 8 % 2) * Step::kLow +
                                StepPart::place(kSlab + lane() / 16 * 8 + lane() % 8, 0);
    int within = 0;
#pragma unroll 1
    for (int later = wanted - 1; later > 0; --later, within = (within + kSlab) % kHalfStep) {
      const SlabRow* const right = later_rows + within;
      later_rows += StepPart::place(kSlab, 0);
      next.read();
      SharedStorage::await_solved(within / kSlab);
      unsigned a[2][4];
      load_left(high_low + within, a[0]);
      load_left(low_high + within, a[1]);
      add_slab<0, 2>(a, right);
      next.write(sums_);
      if (later > 2) add_slab<2, 6>(a, right);
      if (later > 6) add_slab<6, 10>(a, right);
      if (later > 10) add_slab<10, kGroups - 1>(a, right);
    }
    SharedStorage::await_solved(wanted - 1);
#pragma unroll 1
    for (int slab = wanted; slab < slabs; ++slab) {
      SharedStorage::report_updated();
      SharedStorage::await_solved(slab);
    }
  }

  // The same below the diagonal, by pairs of slabs.
  JAXLINALG_INLINE void follow_solving() {
    const bool needed = top_ < job_.part.rows;
    Handover<2> next(*this);
    const SlabRow* const high = own_rows() + StepPart::place(0, lane() / 16);
    int later_rows =
        lane() / 16 * Step::kLow + StepPart::place(2 * kSlab + lane() % 8, lane() / 8 % 2);
#pragma unroll 1
    for (int later = kGroups - 2; later >= 0;
         later -= 2, later_rows += StepPart::place(2 * kSlab, 0)) {
      const int within = (kGroups - 2 - later) * kSlab % kHalfStep;
      const SlabRow* const right = storage_.await_stage(turn_).right.rows() + later_rows + within;
      if (later > 0) next.read();
      SharedStorage::await_solved(within > 0);
      if (later > 0 && needed) {
        unsigned a[2][4];
        load_left(high + within, a[0]);
        load_left(high + within + Step::kLow, a[1]);
        add_pair<0, 2>(a, right);
        next.write(sums_);
        if (later > 2) add_pair<2, 6>(a, right);
        if (later > 6) add_pair<6, 10>(a, right);
        if (later > 10) add_pair<10, kGroups - 2>(a, right);
      } else if (later > 0) {
        next.write(sums_);
      }
      if (within > 0) storage_.release_stage(turn_++);
    }
  }

  // What the lane points ldmatrix_x4 to, in the high part of the first slab.
  JAXLINALG_INLINE const SlabRow* own_rows() const {
    return storage_.solved.rows() + StepPart::place(top_ + lane() % 16, 0);
  }

  JAXLINALG_INLINE static void load_left(const SlabRow* row, unsigned (&a)[4]) {
    ldmatrix_x4(row->at, a[0], a[2], a[1], a[3]);
  }

  // `right` has the low part before the high one, as a[1] does. a[0] has the other order.
  template <int kBegin, int kEnd>
  JAXLINALG_INLINE void add_slab(const unsigned (&a)[2][4], const SlabRow* right) {
    unsigned b[kGroups][2];
#pragma unroll
    for (int i = kBegin; i < kEnd; i += 2) {
      ldmatrix_x4(right[StepPart::place(i * kSlab, 0)].at, b[i][0], b[i][1], b[i + 1][0],
                  b[i + 1][1]);
    }
    float part[kGroups][4];
#pragma unroll
    for (int i = kBegin; i < kEnd; ++i) mma_half_afresh(part[i], a[0], a[0] + 2, b[i]);
#pragma unroll
    for (int i = kBegin; i < kEnd; ++i) mma_half(part[i], a[1], a[1] + 2, b[i]);
    add_and_move<kBegin, kEnd, 1>(part);
  }

  // a[0] has the high parts of two slabs, and a[1] the low ones.
  template <int kBegin, int kEnd>
  JAXLINALG_INLINE void add_pair(const unsigned (&a)[2][4], const SlabRow* right) {
    unsigned b[kGroups][4];
#pragma unroll
    for (int i = kBegin; i < kEnd; ++i)
      ldmatrix_x4(right[StepPart::place(i * kSlab, 0)].at, b[i][0], b[i][1], b[i][2], b[i][3]);
    float part[kGroups][4];
#pragma unroll
    for (int i = kBegin; i < kEnd; ++i) mma_half_afresh(part[i], a[1], a[1] + 2, b[i]);
#pragma unroll
    for (int i = kBegin; i < kEnd; ++i) mma_half(part[i], a[0], a[0] + 2, b[i] + 2);
#pragma unroll
    for (int i = kBegin; i < kEnd; ++i) mma_half(part[i], a[0], a[0] + 2, b[i]);
    add_and_move<kBegin, kEnd, 2>(part);
  }

  template <int kBegin, int kEnd, int kSlabs>
  JAXLINALG_INLINE void add_and_move(const float (&part)[kGroups][4]) {
#pragma unroll
    for (int i = 4 * kBegin; i < 4 * kEnd; ++i)
      sums_[i / 4][i % 4] = sums_[i / 4 + kSlabs][i % 4] + part[i / 4][i % 4];
  }

  SharedStorage& storage_;
  const TileJob job_;
  const int top_, count_;
  unsigned turn_;
  float sums_[kGroups][4] = {};
};

}  // namespace jaxlinalg::cuda::cholesky
