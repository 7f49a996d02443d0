// How delta_scan's phases A and C reach its tensors, in which each channel is a row of tokens.
//
// kAligned promises that every frame of every row starts at a multiple of 16 bytes.
#pragma once

#include "cuda/nn/delta/read_out.cuh"
#include "cuda/nn/delta/summarize.cuh"

namespace jaxlinalg::cuda::nn::delta {

template <class T>
struct PlainTensors {
  const T *q, *k, *v;  // [head, dim, frame * token]
  T* out;
};

template <class T, class Operand_, bool kAligned, int kProducts_>
class PlainKeys {
 public:
  using Operand = Operand_;
  using Inputs = PlainTensors<T>;
  // In bfloat16 the memory sets the pace, and wants whole lines. Floats lack the registers.
  using Tile = delta::Tile<Operand, std::is_same_v<Operand, float> ? 16 : 64, false>;
  static constexpr int kProducts = kProducts_;
  static constexpr bool kDenominator = false;

  JAXLINALG_INLINE PlainKeys(const Inputs& inputs, const Scans<Operand>& scans, Summary summary,
                             int head, int frame)
      : inputs_(inputs),
        scans_(scans),
        has_values_(summary != Summary::kGram),
        remaining_(scans.tokens - token()) {
    const std::int64_t start = std::int64_t{frame} * scans.tokens + token();
    offset_ = (std::int64_t{head} * scans.dim + channel(0)) * length() + start;
    beta_source_ = scans.beta + head * length() + start;
  }

  JAXLINALG_INLINE void fetch() {
    beta_ = beta_.template load<kAligned>(beta_source_, remaining_);
#pragma unroll
    for (int i = 0; i < kRuns; ++i) {
      const int count = channel(i) < scans_.dim ? remaining_ : 0;
      const std::int64_t offset = offset_ + i * kChannelsAtOnce * length();
      keys_[i] = Run::template load<kAligned>(inputs_.k + offset, count);
      values_[i] = Run::template load<kAligned>(inputs_.v + offset, has_values_ ? count : 0);
    }
    offset_ += Tile::kTokens;
    beta_source_ += Tile::kTokens;
    remaining_ -= Tile::kTokens;
  }

  JAXLINALG_INLINE void stage(Stage<Tile, kProducts>& tiles) const {
#pragma unroll
    for (int i = 0; i < kRuns; ++i) {
      const auto put = [&](const auto& run, Tile& tile, bool wanted) {
        run.template to<Operand>().store(tile.at(channel(i), token()), wanted);
      };
      put(beta_.from([&](int e) { return keys_[i][e] * beta_[e]; }), tiles.weighted, true);
      put(keys_[i], tiles.factors[0], kProducts == 2 || !has_values_);
      put(values_[i], tiles.factors[kProducts - 1], has_values_);
    }
  }

 private:
  static constexpr int kRun = smaller(kPackSize<T>, kPackSize<Operand>);
  static constexpr int kPerChannel = Tile::kTokens / kRun;
  static constexpr int kChannelsAtOnce = kSummaryThreads / kPerChannel;
  static constexpr int kRuns = kLargestSide / kChannelsAtOnce;
  using Run = Numbers<T, kRun>;

  JAXLINALG_INLINE static int token() { return threadIdx.x % kPerChannel * kRun; }
  JAXLINALG_INLINE static int channel(int i) {
    return i * kChannelsAtOnce + threadIdx.x / kPerChannel;
  }
  JAXLINALG_INLINE std::int64_t length() const {
    return std::int64_t{scans_.frames} * scans_.tokens;
  }

  const Inputs& inputs_;
  const Scans<Operand>& scans_;
  const bool has_values_;
  int remaining_;  // the frame's tokens, from the first that this thread will fetch next
  std::int64_t offset_;
  const float* beta_source_;
  Run keys_[kRuns], values_[kRuns];
  Numbers<float, kRun> beta_;
};

// A lane's tokens are adjacent, so that it reads and writes a channel of them in one access.
template <class T, class Operand_, bool kAligned>
class PlainQueries {
 public:
  using Operand = Operand_;
  using Inputs = PlainTensors<T>;
  struct Storage {};
  static constexpr bool kSplit = std::is_same_v<Operand, float>;
  static constexpr int kThreads = kSplit ? 128 : 256, kBlocks = 2, kRun = 2;
  // In bfloat16 the memory sets the pace, and does best when a block reads 512 bytes of each row.
  static constexpr int kMostTokens = kSplit ? kMostFrameTokens : 512 / sizeof(T);

  JAXLINALG_INLINE PlainQueries(const Inputs& inputs, const Scans<Operand>& scans, Storage&,
                                int head, int frame)
      : inputs_(inputs),
        dim_(scans.dim),
        length_(std::int64_t{scans.frames} * scans.tokens),
        start_(head * length_ * dim_ + std::int64_t{frame} * scans.tokens) {}

  JAXLINALG_INLINE void load(Group<Operand>& group, int token, int count) const {
    const T* source = inputs_.q + start_ + Tokens::key(0) * length_ + token + own_token();
#pragma unroll
    for (int c = 0; c < Tokens::kChunks; ++c) {
      Run channels[kPackSize<Operand>];
#pragma unroll
      for (int e = 0; e < kPackSize<Operand>; ++e, source += length_) {
        channels[e] = Run::template load<kAligned>(
            source, Tokens::key(c) + e < dim_ ? count - own_token() : 0);
      }
      source += 3 * kPackSize<Operand> * length_;
#pragma unroll
      for (int i = 0; i < Tokens::kPerLane; ++i) {
        group.queries[c][i] = Quarter<Operand>::from([&](int e) { return channels[e][i]; });
      }
    }
  }

  JAXLINALG_INLINE void store(const typename Group<Operand>::Sums& sums, int token, int count,
                              int first_value) const {
    const int own_value = first_value + kRun * lane_quarter();
    T* const target = inputs_.out + start_ + own_value * length_ + token + own_token();
#pragma unroll
    for (int index = 0; index < kReadSlab / 4; ++index) {
      const int later = index / kRun * 4 * kRun + index % kRun;
      const Run run = Run::from([&](int i) { return sums(i, index); });
      run.template store<kAligned>(target + later * length_,
                                   own_value + later < dim_ ? count - own_token() : 0);
    }
  }

 private:
  using Tokens = Group<Operand>;
  using Run = Numbers<T, Tokens::kPerLane>;

  JAXLINALG_INLINE static int own_token() { return lane_row() * Tokens::kPerLane; }

  const Inputs& inputs_;
  const int dim_;
  const std::int64_t length_, start_;
};

}  // namespace jaxlinalg::cuda::nn::delta
