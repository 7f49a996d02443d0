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

// For the numerator's two products, or for the denominator, which has no rotation and no values.
template <class T, bool kAligned, bool kDenominator_, bool kWarpgroups>
class GatedKeys {
 public:
  static constexpr bool kDenominator = kDenominator_;
  static constexpr int kProducts = kDenominator ? 1 : 2;
  using Operand = T;
  using Inputs = GatedTensors<T>;
  static constexpr int kTokens = 2 / kProducts * kChunk<Operand>;
  using Tile =
      std::conditional_t<kWarpgroups, SplitTile<kTokens>, delta::Tile<Operand, kTokens, true>>;

  JAXLINALG_INLINE GatedKeys(const Inputs& inputs, const Scans<Operand>& scans, Summary, int head,
                             int frame)
      : inputs_(inputs), dim_(scans.dim), remaining_(scans.tokens - token(0)) {
    const std::int64_t length = std::int64_t{scans.frames} * scans.tokens;
    const std::int64_t position = std::int64_t{frame} * scans.tokens + token(0);
    const int item = head / inputs.heads, column = head % inputs.heads * dim_ + channel();
    const std::int64_t row = item * length + position;
    keys_ = inputs.qkv + (3 * row + 1) * channels() + column;
    norms_ = inputs.norms + 2 * row + 1;
    beta_ = scans.beta + head * length + position;
    tables_ = rotates() ? inputs.tables + 2 * row * dim_ + channel() : keys_;  // else not read
    weight_ = Floats::template load<kAligned>(
        item_of<float>(inputs.k_weight, item, channels()) + column, dim_ - channel());
  }

  JAXLINALG_INLINE void fetch() {
#pragma unroll
    for (Fetched& next : fetched_) {
      const int count = remaining_ > 0 ? dim_ - channel() : 0;
      next.key = Run::template load<kAligned>(keys_, count);
      next.norm = remaining_ > 0 ? *norms_ : 0;
      next.beta = remaining_ > 0 ? *beta_ : 0;
      if constexpr (!kDenominator) {
        next.value = Run::template load<kAligned>(keys_ + channels(), count);
        next.cos = Run::template load<kAligned>(tables_, rotates() ? count : 0);
        next.sin = Run::template load<kAligned>(tables_ + dim_, rotates() ? count : 0);
        tables_ += 2 * kTokensAtOnce * dim_;
      }
      keys_ += 3 * kTokensAtOnce * channels();
      norms_ += 2 * kTokensAtOnce;
      beta_ += kTokensAtOnce;
      remaining_ -= kTokensAtOnce;
    }
  }

  JAXLINALG_INLINE void stage(Stage<Tile, kProducts>& tiles) const {
#pragma unroll
    for (int i = 0; i < kRuns; ++i) {
      const Fetched& next = fetched_[i];
      Floats key = activated(next.key, weight_);
      if (rotates()) key = rotated(key, next.cos, next.sin);
      const float scale = next.norm * inputs_.k_scale;
      const auto scaled = [&](float by) { return Run::from([&](int e) { return key[e] * by; }); };
      tiles.factors[0].put(channel(), token(i), scaled(scale));
      tiles.weighted.put(channel(), token(i), scaled(scale * next.beta));
      if constexpr (!kDenominator) tiles.factors[1].put(channel(), token(i), next.value);
    }
  }

 private:
  static constexpr int kRun = kPackSize<T>, kPerToken = kLargestSide / kRun;
  static constexpr int kTokensAtOnce = kSummaryThreads / kPerToken;
  static constexpr int kRuns = kTokens / kTokensAtOnce;
  using Run = Numbers<T, kRun>;
  using Floats = Numbers<float, kRun>;

  struct Fetched {
    Run key, value, cos, sin;
    float norm, beta;
  };

  JAXLINALG_INLINE static int channel() { return threadIdx.x % kPerToken * kRun; }
  JAXLINALG_INLINE static int token(int i) { return i * kTokensAtOnce + threadIdx.x / kPerToken; }
  JAXLINALG_INLINE int channels() const { return inputs_.heads * dim_; }
  JAXLINALG_INLINE bool rotates() const { return !kDenominator && inputs_.tables; }

  const Inputs& inputs_;
  const int dim_;
  int remaining_;  // the frame's tokens, from the next that this thread fetches, at which these
                   // point
  const T *keys_, *tables_;
  const float *norms_, *beta_;
  Floats weight_;
  Fetched fetched_[kRuns];
};

template <class T, bool kAligned>
class GatedQueries {
 public:
  using Operand = T;
  using Inputs = GatedTensors<T>;
  // More warps would leave each too few registers for the tables.
  static constexpr int kThreads = 128, kBlocks = std::is_same_v<T, float> ? 2 : 3;
  static constexpr int kRun = kPackSize<T>;
  static constexpr int kMostTokens = kMostFrameTokens;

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
