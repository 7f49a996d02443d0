// How the blocks of one column or row of a grid reduction pass each other their parts of a half
// step, if the grid is a cluster.
#pragma once

#include "cuda/common/cluster.cuh"
#include "cuda/common/scalar.cuh"

namespace jaxlinalg::cuda::svd {

// One entry's part of a half step, or the sum of those.
template <class T>
struct HalfStep {
  T sum, pivot_entry, alpha;
  Real<T> square;
};

constexpr int kLongestClusterSide = 4;

// In shared memory. A half has two, which its rounds take in turn.
template <class T, int kCols>
class alignas(16) ClusterExchange {
 public:
  // The blocks `first`, `first + step` and so on, of which the caller's is number `own`.
  struct Peers {
    int first, step, count, own;
  };

  // By one thread, with a `sync_cluster` to follow.
  JAXLINALG_INLINE void init() { arrived_.init(); }

  JAXLINALG_INLINE void send_entry(const Peers& peers, int i, const HalfStep<T>& part,
                                   bool has_pivot) {
    send(peers, part.sum, sums_[peers.own][i]);
    if (has_pivot) send(peers, part.pivot_entry, pivot_line_[i]);
  }

  // By one thread, which also announces the round's bytes.
  JAXLINALG_INLINE void send_scalars(const Peers& peers, int entries, const HalfStep<T>& part,
                                     bool has_pivot) {
    send(peers, part.square, squares_[peers.own]);
    if (has_pivot) send(peers, part.alpha, alpha_);
    arrived_.expect_tx(((peers.count + 1) * entries + 1) * sizeof(T) +
                       peers.count * sizeof(Real<T>));
  }

  JAXLINALG_INLINE HalfStep<T> receive(const Peers& peers, int turn, int i) {
    arrived_.wait(turn);
    HalfStep<T> total{sums_[0][i], pivot_line_[i], alpha_, squares_[0]};
#pragma unroll
    for (int peer = 1; peer < kLongestClusterSide; ++peer) {
      total.sum = total.sum + select(peer < peers.count, sums_[peer][i], T{});
      total.square += peer < peers.count ? squares_[peer] : 0;
    }
    return total;
  }

 private:
  template <class Value>
  JAXLINALG_INLINE void send(const Peers& peers, Value value, Value& place) {
#pragma unroll
    for (int peer = 0; peer < kLongestClusterSide; ++peer) {
      if (peer < peers.count) arrived_.store_async(value, &place, peers.first + peer * peers.step);
    }
  }

  T sums_[kLongestClusterSide][kCols], pivot_line_[kCols];
  Real<T> squares_[kLongestClusterSide];
  T alpha_;
  ClusterMbarrier arrived_;
};

}  // namespace jaxlinalg::cuda::svd
