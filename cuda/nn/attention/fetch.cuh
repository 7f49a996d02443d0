// Copies rows of queries, and tiles of keys and values from the ring, to shared memory.
#pragma once

#include "cuda/nn/attention/share.cuh"

namespace jaxlinalg::cuda::nn::attention {

using Chunk = Vector<unsigned, 4>;

constexpr int kLanes = 8;  // that share a row: together they take one cache line

// Starts to copy a lane's chunks of one row, given the first of them. A row that is not `held`, and
// all beyond the true depth, arrives as zero.
template <class Tile, class Scalar>
JAXLINALG_INLINE void fetch_row(const Job& job, char* target, const Scalar* source, bool held) {
  constexpr int kWidth = kPackSize<Scalar>;
  const int count = held ? job.depth - threadIdx.x % kLanes * kWidth : 0;
  if (job.aligned) {
#pragma unroll
    for (int j = 0; j < Tile::kChunks; j += kLanes) {
      copy_async_padded(reinterpret_cast<Chunk*>(target + Tile::offset(0, j)),
                        reinterpret_cast<const Chunk*>(source) + j,
                        j * kWidth < count ? sizeof(Chunk) : 0);
    }
    return;
  }
#pragma unroll 1
  for (int j = 0; j < Tile::kChunks; j += kLanes) {
    *reinterpret_cast<Pack<Scalar>*>(target + Tile::offset(0, j)) =
        load_pack<kWidth, false>(source + j * kWidth, count - j * kWidth);
  }
}

// Slots beyond the block's keys are never read, because a weight of zero would not stop a NaN.
// Tile has kKeys, kChunks for each key, and offset(key, chunk) in bytes, which must be linear in
// the steps that a thread takes.
template <class Scalar, class Tile, int kThreads>
class Fetcher {
 public:
  JAXLINALG_INLINE Fetcher(const Job& job, const Share& share)
      : job_(job), share_(share), pitch_(job.kv_heads * job.depth) {}

  JAXLINALG_INLINE void start(char* tile, const void* cache, int first_key) const {
    const int key = threadIdx.x % kThreads / kLanes, chunk = threadIdx.x % kLanes;
    const Scalar* const source =
        static_cast<const Scalar*>(cache) + share_.cache_offset + chunk * kWidth;
    char* const target = tile + Tile::offset(key, chunk);
    const int slot = slot_of(first_key);
    if (job_.aligned && first_key + Tile::kKeys <= share_.end &&
        slot + Tile::kKeys <= job_.capacity && job_.depth == Tile::kChunks * kWidth) {
      const Scalar* from = source + (slot + key) * pitch_;
#pragma unroll
      for (int i = 0; i < Tile::kKeys; i += kStep, from += kStep * pitch_) {
#pragma unroll
        for (int j = 0; j < Tile::kChunks; j += kLanes) {
          copy_async(reinterpret_cast<Chunk*>(target + Tile::offset(i, j)),
                     reinterpret_cast<const Chunk*>(from) + j,
                     Tile::kKeys % kStep == 0 || key + i < Tile::kKeys);
        }
      }
      return;
    }
#pragma unroll 1
    for (int i = 0; key + i < Tile::kKeys; i += kStep) {
      const bool held = first_key + key + i < share_.end;
      const Scalar* const from = source + (held ? slot_of(first_key + key + i) : 0) * pitch_;
      fetch_row<Tile>(job_, target + Tile::offset(i, 0), from, held);
    }
  }

 private:
  static constexpr int kWidth = kPackSize<Scalar>, kStep = kThreads / kLanes;

  JAXLINALG_INLINE int slot_of(int key) const {
    const int slot = share_.oldest_slot + key;
    return slot < job_.capacity ? slot : slot - job_.capacity;
  }

  const Job& job_;
  const Share& share_;
  std::int64_t pitch_;
};

}  // namespace jaxlinalg::cuda::nn::attention
