// A team is the threads that work on one matrix: part of a warp, a warp, or a whole block.
#pragma once

#include "cuda/common/lanes.cuh"
#include "cuda/common/window.cuh"

namespace jaxlinalg::cuda {

template <int kThreads_, int kBlockThreads_ = kThreads_>
struct Team {
  static constexpr int kThreads = kThreads_;
  static constexpr int kBlockThreads = kBlockThreads_;
  static constexpr int kPerBlock = kBlockThreads / kThreads;
  static constexpr int kWarps = ceil_div(kThreads, kWarp);
  static_assert(kBlockThreads % kWarp == 0);
  static_assert(kWarp % kThreads == 0 || kPerBlock == 1);

  JAXLINALG_INLINE static int index() { return kPerBlock == 1 ? 0 : threadIdx.x / kThreads; }
  JAXLINALG_INLINE static int member() {
    return kPerBlock == 1 ? threadIdx.x : threadIdx.x % kThreads;
  }

  JAXLINALG_INLINE static void sync() {
    if constexpr (kThreads > kWarp) {
      sync_block();
    } else if constexpr (kThreads > 1) {
      sync_warp();
    }
  }

  // Also a barrier for the team. `scratch` is shared, and serves one call.
  JAXLINALG_INLINE static int max(int value, int (&scratch)[kWarps]) {
    value = lanes_max<smaller(kThreads, kWarp)>(value);
    if (kWarps > 1 && member() % kWarp == 0) scratch[member() / kWarp] = value;
    sync();
    if constexpr (kWarps > 1) {
#pragma unroll
      for (int warp = 0; warp < kWarps; ++warp) value = larger(value, scratch[warp]);
    }
    return value;
  }
};

// What thread 0 computes, for the whole block. `mailbox` is shared. Also a barrier.
template <class Compute>
JAXLINALG_INLINE int block_broadcast(int& mailbox, Compute compute) {
  if (threadIdx.x == 0) mailbox = compute();
  sync_block();
  const int value = mailbox;
  sync_block();
  return value;
}

// The matrices of one block, each with a `Slot` of shared memory. In the last block, teams beyond
// `count` work on whatever their slot holds, and nothing of theirs is stored.
template <class Team, class Slot>
struct Chunk {
  // An odd multiple of the team's width, so that the teams of a warp fall on different banks.
  static constexpr int kUnit = Team::kThreads * alignof(Slot);
  static constexpr int kStride =
      Team::kPerBlock == 1 ? sizeof(Slot) : (ceil_div(sizeof(Slot), kUnit) | 1) * kUnit;

  static Grid grid(std::int64_t batch, Start start = Start::kInTurn) {
    return {(batch + Team::kPerBlock - 1) / Team::kPerBlock, Team::kBlockThreads,
            kStride * Team::kPerBlock, start};
  }

  std::int64_t first;
  int count;

  JAXLINALG_INLINE explicit Chunk(std::int64_t batch)
      : first(std::int64_t{blockIdx.x} * Team::kPerBlock),
        count(static_cast<int>(smaller<std::int64_t>(Team::kPerBlock, batch - first))) {}

  // For a block that has fewer slots than teams.
  JAXLINALG_INLINE Chunk(std::int64_t first_matrix, int matrices)
      : first(first_matrix), count(matrices) {}

  JAXLINALG_INLINE static Slot& slot(int team = Team::index()) {
    return *reinterpret_cast<Slot*>(shared_memory() + team * kStride);
  }

  JAXLINALG_INLINE void report(std::int32_t* info, int value) const {
    if (info && Team::member() == 0 && Team::index() < count) info[first + Team::index()] = value;
  }

  // Calls visit(slot, row, col, element) for the chunk's part of a [batch, rows, cols] array, with
  // the whole block and in an order that coalesces. A thread keeps its row and column while it
  // walks the matrices, so whatever `visit` derives from them is computed once.
  template <class T, class Visit>
  JAXLINALG_INLINE void for_each(T* array, int rows, int cols, Visit visit) const {
    const int size = rows * cols;
    array += first * size;
    if constexpr (Team::kPerBlock == 1) {
      for_each_in_window<Team::kBlockThreads>(
          array, cols, rows, cols,
          [&](int row, int col, T& element) { visit(slot(), row, col, element); });
    } else {
      const int step = larger(1, small_quotient(Team::kBlockThreads, size));
#pragma unroll 1
      for (int item = threadIdx.x; item < step * size; item += Team::kBlockThreads) {
        const int start = small_quotient(item, size);
        const int offset = item - start * size;
        const int row = small_quotient(offset, cols);
        const int col = offset - row * cols;
        for_each_strided(start, count, step, array + item, step * size,
                         [&](int team, T& element) { visit(slot(team), row, col, element); });
      }
    }
  }

  // Fills the chunk's part of a batch of matrices with entry(slot, row, col).
  template <class T, class Entry>
  JAXLINALG_INLINE void store(T* array, int rows, int cols, bool column_major, Entry entry) const {
    for_each(array, column_major ? cols : rows, column_major ? rows : cols,
             [&](Slot& own, int i, int j, T& element) {
               element = entry(own, column_major ? j : i, column_major ? i : j);
             });
  }
};

}  // namespace jaxlinalg::cuda
