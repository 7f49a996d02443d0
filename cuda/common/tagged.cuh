// Numbers that blocks pass to each other through global memory, with a tag in the last bit of each.
// That is half the traffic of all_reduce.cuh, for an error of one unit in the last place.
//
// Rounds take turns with two sets of slots, and the tag flips whenever a set is used again. The
// slots must start as zeros, and each that is read must be written in every round. After a multiple
// of four rounds they may serve anew, in any layout.
#pragma once

#include <cstring>

#include "cuda/common/lanes.cuh"
#include "cuda/common/relaxed.cuh"

namespace jaxlinalg::cuda {

template <class R>
using WordOf = std::conditional_t<sizeof(R) == 4, unsigned, std::uint64_t>;

struct Round {
  unsigned number;

  JAXLINALG_INLINE unsigned set() const { return number % 2; }
  JAXLINALG_INLINE unsigned tag() const { return ~number / 2 % 2; }

  // The value must be finite. Its last bit is rounded to even, which leaves no bias.
  template <RealScalar R>
  JAXLINALG_INLINE WordOf<R> tagged(R value) const {
    WordOf<R> word;
    memcpy(&word, &value, sizeof word);
    return (word + (word >> 1 & 1) & ~WordOf<R>{1}) | tag();
  }

  template <RealScalar R>
  JAXLINALG_INLINE void send(R* slot, R value) const {
    store_relaxed(reinterpret_cast<WordOf<R>*>(slot), tagged(value));
  }

  template <class R>
  JAXLINALG_INLINE void send(Complex<R>* slot, Complex<R> value) const {
    send(&slot->re, value.re);
    send(&slot->im, value.im);
  }

  template <class T>
  JAXLINALG_INLINE void send(T* slot, Vector<T, 1> values) const {
    send(slot, values.at[0]);
  }

  JAXLINALG_INLINE void send(float* slots, Vector<float, 2> values) const {
    store_relaxed(reinterpret_cast<std::uint64_t*>(slots),
                  std::uint64_t{tagged(values.at[1])} << 32 | tagged(values.at[0]));
  }
};

// The first `count` of kMost slots, kStride entries apart, of kWidth numbers each. Their loads are
// under way together.
template <class T, int kWidth = 1, int kMost = 1, int kStride = 0>
class Inbox {
  using Word = WordOf<Real<T>>;
  static constexpr int kWords = kWidth * sizeof(T) / sizeof(Word);

 public:
  JAXLINALG_INLINE Inbox(const T* first, int count) : first_(first), count_(count) {}

  // The slots beyond the count have arrived, with zeros. Words that only some lanes ever write
  // would keep their registers for the whole kernel.
  JAXLINALG_INLINE void open(Round round) {
#pragma unroll
    for (int i = 0; i < kMost * kWords; ++i) words_[i / kWords][i % kWords] = round.tag();
  }

  JAXLINALG_INLINE void load() {
#pragma unroll
    for (int i = 0; i < kMost; ++i) {
      if (i < count_) load_relaxed(words_[i], first_ + i * kStride);
    }
  }

  // Odd unless all have arrived.
  JAXLINALG_INLINE unsigned differences(Round round) const {
    unsigned found[2] = {};
#pragma unroll
    for (int i = 0; i < kMost * kWords; ++i) {
      const auto word = static_cast<unsigned>(words_[i / kWords][i % kWords]);
      found[i % 2] = with_difference(found[i % 2], word, round.tag());
    }
    return found[0] | found[1];
  }

  // The sum over the slots, once all have arrived.
  JAXLINALG_INLINE Vector<T, kWidth> sum() const {
    constexpr int kChains = kMost > 4 ? 2 : 1;
    Vector<T, kWidth> sums[kChains] = {};
#pragma unroll
    for (int i = 0; i < kMost; ++i) {
      Word bare[kWords];
#pragma unroll
      for (int w = 0; w < kWords; ++w) bare[w] = words_[i][w] & ~Word{1};
      T values[kWidth];
      memcpy(values, bare, sizeof values);
#pragma unroll
      for (int e = 0; e < kWidth; ++e)
        sums[i % kChains].at[e] = i < kChains ? values[e] : sums[i % kChains].at[e] + values[e];
    }
#pragma unroll
    for (int e = 0; e < kWidth && kChains > 1; ++e)
      sums[0].at[e] = sums[0].at[e] + sums[kChains - 1].at[e];
    return sums[0];
  }

 private:
  Word words_[kMost][kWords];
  const T* first_;
  int count_;
};

// By a whole warp.
template <class... Inboxes>
JAXLINALG_INLINE void receive(Round round, Inboxes&... inboxes) {
  (inboxes.open(round), ...);
  poll([&] {
    (inboxes.load(), ...);
    return (inboxes.differences(round) | ...) % 2 == 0;
  });
}

constexpr int kMostSenders = 16;

template <int kCount>
struct AtMost {};

// Calls receive(AtMost<some bound on the senders>), so that it makes few loads in vain.
template <class Receive>
JAXLINALG_INLINE auto with_senders(int senders, Receive receive) {
  if (senders <= kMostSenders / 4) return receive(AtMost<kMostSenders / 4>{});
  if (senders <= kMostSenders / 2) return receive(AtMost<kMostSenders / 2>{});
  return receive(AtMost<kMostSenders>{});
}

// For each lane kOwn adjacent entries of a vector that is a sum over up to kSenders, whose slots
// lie kStride apart. The kLanes whose entries make a pack share out the senders, so that all loads
// are wide.
template <class T, int kStride, int kSenders, int kOwn = 1, int kLanes = Pack<T>::kSize / kOwn>
struct SumInbox : Inbox<T, kLanes * kOwn, kSenders / kLanes, kLanes * kStride> {
  // `own` is the first sender's slot for the lane's first entry.
  JAXLINALG_INLINE SumInbox(const T* own, int senders)
      : SumInbox::Inbox(own + threadIdx.x % kLanes * (kStride - kOwn),
                        (senders + kLanes - 1 - threadIdx.x % kLanes) / kLanes) {}

  // All lanes must call it.
  JAXLINALG_INLINE Vector<T, kOwn> total() const {
    const Pack<T> sums = this->sum();
    Vector<T, kOwn> own;
#pragma unroll
    for (int e = 0; e < kOwn; ++e) {
      T of_lanes[kLanes];
#pragma unroll
      for (int lane = 0; lane < kLanes; ++lane) of_lanes[lane] = sums.at[lane * kOwn + e];
      own.at[e] = lanes_scatter_sums<1>(of_lanes);
    }
    return own;
  }
};

}  // namespace jaxlinalg::cuda
