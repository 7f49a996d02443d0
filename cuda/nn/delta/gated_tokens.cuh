// How gated_delta_net's phases A and C reach its tensors, in which each token is a row of channels.
// The norm, the ReLU and the rotation are applied on the way in, and the division on the way out.
//
// The ReLU and the rotation commute with a token's norm, which is therefore applied last. kAligned
// promises that every head of every token starts at a multiple of 16 bytes.
#pragma once

#include "cuda/common/lanes.cuh"
#include "cuda/nn/delta/read_out.cuh"
#include "cuda/nn/delta/summarize.cuh"

namespace jaxlinalg::cuda::nn::delta {

template <class T>
struct GatedTensors {
  int heads;                  // of one item of the batch
  const T* qkv;               // [batch, token, 3, head, dim]
  Shared q_weight, k_weight;  // [head, dim]
  const T* tables;            // [batch, token, 2, dim]: cos and sin; null for no rotation
  const float* norms;         // r: [batch, token, 2], for q and for k
  float k_scale, eps;
  T* out;  // [batch, token, head, dim]
};

// max(0, x w), which keeps a NaN.
template <class T, int kSize>
JAXLINALG_INLINE Numbers<float, kSize> activated(const Numbers<T, kSize>& x,
                                                 const Numbers<float, kSize>& weight) {
  return weight.from([&](int e) { return larger(x[e] * weight[e], 0.f); });
}

template <class T, int kSize>
JAXLINALG_INLINE Numbers<float, kSize> rotated(const Numbers<float, kSize>& x,
                                               const Numbers<T, kSize>& cos,
                                               const Numbers<T, kSize>& sin) {
  return x.from([&](int e) { return fma(x[e], cos[e], x[e ^ 1] * sin[e]); });
}

template <class T, bool kAligned, class Crew_ = CrewFor<T>, int kStepsAhead = 0>
class GatedKeys {
 public:
  using Operand = T;
  using Inputs = GatedTensors<T>;
  using Tile = delta::Tile<Operand, kChunk<Operand>, true>;
  using Crew = Crew_;

  JAXLINALG_INLINE GatedKeys(const Inputs& inputs, const Scans<Operand>& scans, Summary summary,
                             int head, int frame)
      : dim_(scans.dim),
        channels_(inputs.heads * dim_),
        k_scale_(inputs.k_scale),
        rotates_(inputs.tables && !summary.denominator),
        has_values_(summary.update && !summary.denominator),
        remaining_(scans.tokens) {
    const std::int64_t length = std::int64_t{scans.frames} * scans.tokens;
    const std::int64_t position = std::int64_t{frame} * scans.tokens;
    const int item = head / inputs.heads;
    const std::int64_t row = item * length + position;
    const int column = head % inputs.heads * dim_;
    keys_ = inputs.qkv + (3 * row + 1) * channels_ + column;
    norms_ = inputs.norms + 2 * row + 1;
    beta_ = scans.beta + head * length + position;
    tables_ = rotates_ ? inputs.tables + 2 * row * dim_ : nullptr;
    const float* const weight = item_of<float>(inputs.k_weight, item, channels_) + column;
    weight_ = Floats::template load<kAligned>(weight + channel(), width());
#pragma unroll
    for (Fetched& next : fetched_) {
      if (summary.denominator) next.value = Run::from([](int) { return 1.f; });
    }
  }

  // The frame's last token stands in for those beyond it, with a beta of zero.
  JAXLINALG_INLINE void fetch() {
    if (remaining_ <= 0) return;
#pragma unroll
    for (int i = 0; i < kRuns; ++i) {
      const unsigned own = smaller(token(i), remaining_ - 1);
      Fetched& next = fetched_[i];
      next.norm = norms_[2 * own];
      next.beta = token(i) < remaining_ ? beta_[own] : 0;
      const T* const key = keys_ + (3 * own * channels_ + channel());
      const T* const entry = tables_ + (2 * own * dim_ + channel());
      const bool inside = width() > 0;
      if (inside) next.key = read(key);
      if (inside && has_values_) next.value = read(key + channels_);
      if (inside && rotates_) next.cos = read(entry);
      if (inside && rotates_) next.sin = read(entry + dim_);
    }
    if (kStepsAhead) prefetch_step();
    keys_ += 3 * Tile::kTokens * channels_;
    norms_ += 2 * Tile::kTokens;
    beta_ += Tile::kTokens;
    if (rotates_) tables_ += 2 * Tile::kTokens * dim_;
    remaining_ -= Tile::kTokens;
  }

  JAXLINALG_INLINE void stage(Stage<Tile>& tiles) const {
    const auto stage_runs = [&](auto turn) {
#pragma unroll
      for (int i = 0; i < kRuns; ++i) {
        const Fetched& next = fetched_[i];
        const Floats key = turn(activated(next.key, weight_), next);
        const float scale = next.norm * k_scale_;
        const auto scaled = [&](float by) { return Run::from([&](int e) { return key[e] * by; }); };
        scaled(scale).store(tiles.keys.at(channel(), token(i)));
        scaled(scale * next.beta).store(tiles.weighted.at(channel(), token(i)));
        next.value.store(tiles.values.at(channel(), token(i)));
      }
    };
    if (rotates_) {
      stage_runs(
          [](const Floats& x, const Fetched& next) { return rotated(x, next.cos, next.sin); });
    } else {
      stage_runs([](const Floats& x, const Fetched&) { return x; });
    }
  }

 private:
  static constexpr int kRun = kPackSize<T>, kPerToken = kLargestSide / kRun;
  static constexpr int kTokensAtOnce = Crew::kLoaders / kPerToken;
  static constexpr int kRuns = Tile::kTokens / kTokensAtOnce;
  using Run = Numbers<T, kRun>;
  using Floats = Numbers<float, kRun>;

  // What a thread never loads keeps its first value.
  struct Fetched {
    Run key, value, cos, sin;
    float norm, beta;
  };

  JAXLINALG_INLINE static int channel() { return threadIdx.x % kPerToken * kRun; }
  JAXLINALG_INLINE static int token(int i) { return i * kTokensAtOnce + threadIdx.x / kPerToken; }
  JAXLINALG_INLINE int width() const { return dim_ - channel(); }

  JAXLINALG_INLINE Run read(const T* source) const {
    return Run::template load<kAligned>(source, kAligned ? kRun : width());
  }

  // Asks the L2 cache for a later step, in pieces of 64 bytes.
  JAXLINALG_INLINE void prefetch_step() const {
    constexpr int kPiece = 64 / sizeof(T), kPieces = kLargestSide / kPiece;
    const int later = kStepsAhead * Tile::kTokens + threadIdx.x / kPieces;
    const int first = threadIdx.x % kPieces * kPiece;
    if (threadIdx.x >= Tile::kTokens * kPieces || later >= remaining_ || first >= dim_) return;
    const T* const key = keys_ + (3 * later * channels_ + first);
    prefetch(key);
    if (has_values_) prefetch(key + channels_);
    prefetch(first ? beta_ + later : norms_ + 2 * later);
    if (!rotates_) return;
    prefetch(tables_ + (2 * later * dim_ + first));
    prefetch(tables_ + (2 * later * dim_ + dim_ + first));
  }

  const int dim_, channels_;
  const float k_scale_;
  const bool rotates_, has_values_;
  int remaining_;  // the frame's tokens, from the first of the next step, at which these point
  const T *keys_, *tables_;
  const float *norms_, *beta_;
  Floats weight_;
  Fetched fetched_[kRuns] = {};
};

template <class T, bool kAligned, int kThreads_ = 128, int kBlocks_ = 3>
class GatedQueries {
 public:
  using Operand = T;
  using Inputs = GatedTensors<T>;
  static constexpr int kThreads = kThreads_, kBlocks = kBlocks_, kRun = kPackSize<T>;

  struct alignas(16) Storage {
    float weight[kLargestSide], z[kLargestSide];
  };

  // Fills `shared`, which needs a barrier before the first `load`.
  JAXLINALG_INLINE GatedQueries(const Inputs& inputs, const Scans<Operand>& scans, Storage& shared,
                                int head, int frame)
      : shared_(shared), dim_(scans.dim), channels_(inputs.heads * dim_), eps_(inputs.eps) {
    const std::int64_t length = std::int64_t{scans.frames} * scans.tokens;
    const std::int64_t position = std::int64_t{frame} * scans.tokens;
    const int item = head / inputs.heads, column = head % inputs.heads * dim_;
    const std::int64_t row = item * length + position;
    queries_ = inputs.qkv + 3 * row * channels_ + column;
    out_ = inputs.out + row * channels_ + column;
    norms_ = inputs.norms + 2 * row;
    tables_ = inputs.tables ? inputs.tables + 2 * row * dim_ : nullptr;
    const int key = 4 * threadIdx.x;
    if (key >= kLargestSide) return;
    const float* const weight = item_of<float>(inputs.q_weight, item, channels_) + column;
    Numbers<float, 4>::load<kAligned>(weight + key, dim_ - key).store(shared.weight + key);
    summed_state<float, 4>(scans, scans.denominator, std::int64_t{head} * scans.frames + frame, 0,
                           key)
        .store(shared.z + key);
  }

  JAXLINALG_INLINE void load(Group<Operand>& group, int token, int count) {
    // The frame's last token stands in for those beyond it, whose results are dropped.
    const auto own = [&](int i) { return token + smaller(own_token(i), count - 1); };
    const auto read = [&](const T* row, int c) {
      return Run::template load<kAligned>(row + Tokens::key(c), dim_ - Tokens::key(c));
    };
#pragma unroll
    for (int i = 0; i < Tokens::kPerLane; ++i) {
      scales_[i] = norms_[2 * own(i)];
#pragma unroll
      for (int c = 0; c < Tokens::kChunks; ++c) group.queries[c][i] = read(query_source(own(i)), c);
    }
#pragma unroll
    for (int i = 0; i < Tokens::kPerLane; ++i) {
      float sum = 0;
      const auto activate = [&](int c) {
        const Floats query =
            activated(group.queries[c][i], Floats::load(shared_.weight + Tokens::key(c)));
        const Floats z = Floats::load(shared_.z + Tokens::key(c));
#pragma unroll
        for (int e = 0; e < kRun; ++e) sum = fma(query[e], z[e], sum);
        return query;
      };
      if (tables_) {
        const T* const cos = tables_ + std::int64_t{own(i)} * (2 * dim_);
#pragma unroll
        for (int c = 0; c < Tokens::kChunks; ++c) {
          group.queries[c][i] =
              rotated(activate(c), read(cos, c), read(cos + dim_, c)).template to<Operand>();
        }
      } else {
#pragma unroll
        for (int c = 0; c < Tokens::kChunks; ++c) {
          group.queries[c][i] = activate(c).template to<Operand>();
        }
      }
      scales_[i] /= fma(scales_[i], lanes_sum<4>(sum), eps_);
    }
  }

  JAXLINALG_INLINE void store(const typename Group<Operand>::Sums& sums, int token, int count,
                              int first_value) const {
#pragma unroll
    for (int i = 0; i < Tokens::kPerLane; ++i) {
      T* const target = out_ + std::int64_t{token + own_token(i)} * channels_;
#pragma unroll
      for (int index = 0; index < kReadSlab / 4; index += kRun) {
        const int value = first_value + 4 * index + kRun * lane_quarter();
        const Run run = Run::from([&](int e) { return sums(i, index + e) * scales_[i]; });
        run.template store<kAligned>(target + value, own_token(i) < count ? dim_ - value : 0);
      }
    }
  }

 private:
  using Tokens = Group<Operand>;
  using Run = Numbers<T, kRun>;
  using Floats = Numbers<float, kRun>;

  JAXLINALG_INLINE static int own_token(int i) { return 8 * i + lane_row(); }
  JAXLINALG_INLINE const T* query_source(std::int64_t token) const {
    return queries_ + token * (3 * channels_);
  }

  const Storage& shared_;
  const int dim_, channels_;
  const float eps_;
  const T *queries_, *tables_;  // These point at the frame's first token.
  T* out_;
  const float* norms_;
  float scales_[Tokens::kPerLane];  // r / (den + eps)
};

}  // namespace jaxlinalg::cuda::nn::delta
