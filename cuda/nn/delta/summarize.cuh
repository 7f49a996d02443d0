// Phase A: sums each frame's tokens into P and A. A block takes one frame of one head. Half of its
// warps work on P and half on A, while all of them bring in the tokens of the steps to come.
#pragma once

#include "cuda/nn/delta/tiles.cuh"

namespace jaxlinalg::cuda::nn::delta {

// What a block computes.
struct Summary {
  bool denominator;  // of which scan
  bool gram, update;
};

// How a block's warps share the work: each does both jobs, or with kApart only one.
template <int kLoadingWarps, int kMultiplyingWarps_, bool kApart_, bool kStagger_ = false,
          int kTogether_ = 1>
struct Crew {
  static constexpr int kLoaders = kLoadingWarps * kWarp, kMultiplyingWarps = kMultiplyingWarps_;
  static constexpr bool kApart = kApart_, kStagger = kStagger_;
  static constexpr int kTogether = kTogether_;
  static constexpr int kThreads = kMultiplyingWarps * kWarp + (kApart ? kLoaders : 0);
};

// Split TF32 needs too many registers for a large patch, and leaves the loads time to arrive.
template <class Operand>
using CrewFor = std::conditional_t<std::is_same_v<Operand, float>, Crew<16, 16, false, true>,
                                   Crew<16, 16, false, true>>;

template <class Source>
struct Summarize {
  static constexpr int kMostKinds = 3;

  Scans<typename Source::Operand> scans;
  typename Source::Inputs inputs;
  int kinds;  // of block, for each frame of each head
  Summary summaries[kMostKinds];
};

// A warp's part of P or of A^T.
template <class Operand, int kWarps, int kTogether>
class Patch {
 public:
  JAXLINALG_INLINE Patch(const Scans<Operand>& scans, Summary summary, int warp)
      : gram_(warp < kWarps / 2),
        top_(warp % (kWarps / 2) / kAcross * kRows),
        left_(warp % kAcross * kCols),
        side_(scans.side),
        scan_(summary.denominator ? scans.denominator : scans.numerator),
        needed_((gram_ ? summary.gram : summary.update) && top_ < rows() && left_ < side_) {}

  template <class Tile>
  JAXLINALG_INLINE void add(Stage<Tile>& stage) {
    if (!needed_) return;
    Tile& factor = gram_ ? stage.keys : stage.values;
#pragma unroll
    for (int token = 0; token < Tile::kTokens; token += kDepth) {
      Terms<Operand> pair[2];  // the tiles give two fragments at a time
      sums_.template add_terms<true, kTogether>(
          [&](int i) {
            if (i % 2 == 0) factor.template load<true>(top_ + 8 * i, token, pair[0], pair[1]);
            return pair[i % 2];
          },
          [&](int j) {
            if (j % 2 == 0) {
              stage.weighted.template load<false>(left_ + 8 * j, token, pair[0], pair[1]);
            }
            return pair[j % 2];
          });
    }
  }

  // `pair` counts heads and frames.
  JAXLINALG_INLINE void store(std::int64_t pair) const {
    if (!needed_) return;
    if (gram_) {
      store_in<kChunk<Operand>>(scan_.grams + pair * rows() * side_);
    } else {
      store_in<kKeysPerWarp>(scan_.updates + pair * rows() * side_);
    }
  }

 private:
  static constexpr int kCols = 64, kAcross = kLargestSide / kCols;
  static constexpr int kRows = kLargestSide * kAcross / (kWarps / 2);

  // Neighbouring lanes trade pairs of sums, so that each has four adjacent ones.
  template <int kStrip>
  JAXLINALG_INLINE void store_in(Operand* matrix) const {
    const bool odd = lane_quarter() % 2;
#pragma unroll
    for (int j = 0; j < kCols / 8; j += 2) {
      if (left_ + 8 * j >= side_) break;
      const int key = left_ + 8 * (j + odd) + lane_quarter() / 2 * 4, row = top_ + lane_row();
      Operand* const target = matrix + place_in_strips<kStrip>(rows(), row, key);
#pragma unroll
      for (int i = 0; i < kRows / 8; ++i) {
        using Pair = Numbers<Operand, 2>;
        const Pair first = Pair::from([&](int e) { return sums_(i, 2 * j + e); });
        const Pair second = Pair::from([&](int e) { return sums_(i, 2 * j + 2 + e); });
        Numbers<Operand, 4> run;
        constexpr int kWords = sizeof(Pair) / 4;
#pragma unroll
        for (int w = 0; w < kWords; ++w) {
          const auto traded = shuffle_xor(odd ? first.words[w] : second.words[w], 1);
          run.words[w] = odd ? traded : first.words[w];
          run.words[kWords + w] = odd ? second.words[w] : traded;
        }
        run.store(target + 8 * i * kStrip, row + 8 * i < rows());
      }
    }
  }

  JAXLINALG_INLINE int rows() const { return gram_ ? side_ : scan_.width; }

  const bool gram_;
  const int top_, left_, side_;
  const Scan<Operand> scan_;
  const bool needed_;
  Sums<Operand, kRows, kCols> sums_;
};

// `Source` loads a step's tokens into registers (`fetch`), and from there into tiles (`stage`). The
// block's first threads do that, and its last warps multiply.
template <class Source>
__global__ void __launch_bounds__(Source::Crew::kThreads, 1) summarize_frames(Summarize<Source> p) {
  using Crew = typename Source::Crew;
  using Tile = typename Source::Tile;
  using Own = Patch<typename Source::Operand, Crew::kMultiplyingWarps, Crew::kTogether>;
  auto* const stages = reinterpret_cast<Stage<Tile>*>(shared_memory());

  // Heads change faster than frames, so that blocks which read the same tables run together.
  const unsigned kind = blockIdx.x % p.kinds, turn = blockIdx.x / p.kinds;
  const Summary summary = kind == 0 ? p.summaries[0] : kind == 1 ? p.summaries[1] : p.summaries[2];
  const int head = turn % static_cast<unsigned>(p.scans.heads);
  const int frame = turn / static_cast<unsigned>(p.scans.heads);
  const int steps = ceil_div(p.scans.tokens, Tile::kTokens);

  const int warp = warp_index() - (Crew::kThreads / kWarp - Crew::kMultiplyingWarps);
  if (Crew::kApart && warp < 0) {
    Source source(p.inputs, p.scans, summary, head, frame);
    source.fetch();
#pragma unroll 1
    for (int step = 0; step < steps; ++step) {
      source.stage(stages[step % 2]);
      source.fetch();
      sync_block();
    }
    return;
  }
  Own sums(p.scans, summary, warp);
  if constexpr (Crew::kApart) {
#pragma unroll 1
    for (int step = 0; step < steps; ++step) {
      sync_block();
      sums.add(stages[step % 2]);
    }
  } else {
    // Between two barriers, a warp stages one step and multiplies the one before. Half of each
    // scheduler's warps start with either, which keeps the tensor cores busy throughout.
    const bool stages_first = Crew::kStagger && warp / 4 % 2;
    Source source(p.inputs, p.scans, summary, head, frame);
    source.fetch();
#pragma unroll 1
    for (int step = 0; step < steps + stages_first; ++step) {
      if (step < steps) {
        source.stage(stages[step % 2]);
        source.fetch();
      }
      if (!stages_first) sync_block();
      if (step >= stages_first) sums.add(stages[(step - stages_first) % 2]);
      if (stages_first && step < steps) sync_block();
    }
  }
  sums.store(std::int64_t{head} * p.scans.frames + frame);
}

template <class Source>
void summarize(const Scans<typename Source::Operand>& scans, const typename Source::Inputs& inputs,
               Stream stream) {
  Summarize<Source> p{scans, inputs, 0, {}};
  const bool normalized = scans.denominator.width > 0;
  const std::int64_t pairs = scans.heads * scans.frames;
  // P and A get a block each if the card has room for all of them at once. The bits are the same.
  if (pairs * (2 + normalized) <= current_device().multiprocessors) {
    p.summaries[p.kinds++] = {false, true, false};
    p.summaries[p.kinds++] = {false, false, true};
  } else {
    p.summaries[p.kinds++] = {false, true, true};
  }
  if (normalized) {
    p.summaries[p.kinds++] = {true, scans.denominator.grams != scans.numerator.grams, true};
  }
  launch<summarize_frames<Source>>(
      {pairs * p.kinds, Source::Crew::kThreads, 2 * sizeof(Stage<typename Source::Tile>)}, stream,
      p);
}

}  // namespace jaxlinalg::cuda::nn::delta
