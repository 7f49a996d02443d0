// The update of a factor of any size, as a wavefront. A block is one warp, and owns a strip of 32
// rows. It streams the strip's tiles through the rotations of the strips above as these appear,
// then finds its own in the diagonal tile, and publishes them. Only that tile and the one before it
// lie on the chain of dependent steps.
#pragma once

#include "cuda/common/all_reduce.cuh"
#include "cuda/common/clear.cuh"
#include "cuda/update/elimination.cuh"
#include "cuda/update/routes.h"

namespace jaxlinalg::cuda::update {

// The vectors of one sweep over a strip. With more, fewer strips would fit in a multiprocessor.
constexpr int kSweepVectors = 4;

template <class T>
struct StripTask : Task<CholeskyUpdate> {
  // One row for each matrix, zero at the start: a word of counters, and then each vector's
  // rotations. The first matrix's ticket counter serves all.
  static constexpr int kFailed = 0, kTicket = 1;
  using Mail = AllReduce<Elimination<T>, kWarp>;
  Matrices<std::uint64_t> slots;

  __host__ __device__ Matrices<int> counters() const {
    return {reinterpret_cast<int*>(slots.data), 0, 2 * slots.batch_stride};
  }
};

template <class T>
struct StripStorage {
  using Tile = T[kWarp][kWarp + 1];
  Elimination<T> rotations[kSweepVectors][kWarp];
  Tile tiles[2];
  T w[kSweepVectors][kWarp];
};

template <class T>
struct Strip {
  const StripTask<T>& task;
  StripStorage<T>& shared;
  std::int64_t matrix;
  int index, lane = threadIdx.x;

  // The strips are its senders. Two vectors make its two rounds.
  JAXLINALG_INLINE typename StripTask<T>::Mail mail(std::int64_t vector) const {
    using Mail = typename StripTask<T>::Mail;
    return {&task.slots(matrix, 0, 1 + vector / 2 * Mail::words(ceil_div(task.n, kWarp)))};
  }

  // Calls visit(copy in shared memory, element, how far below the tile's diagonal it lies in L) for
  // the lane's part of a tile, in an order that coalesces.
  template <class Element, class Visit>
  JAXLINALG_INLINE void for_tile(Element* matrices, int tile, Visit visit) const {
    const int n = static_cast<int>(task.n);
    const int top = (task.upper ? tile : index) * kWarp;
    const int col = (task.upper ? index : tile) * kWarp + lane;
    if (col >= n) return;
    Element* const corner = matrices + (matrix * n + top) * n + col;
    const auto walk = [&](int rows, bool upper) {
#pragma unroll 8
      for (int row = 0; row < rows; ++row) {
        const int i = upper ? lane : row, j = upper ? row : lane;
        visit(shared.tiles[tile % 2][i][j], corner[row * n], i - j);
      }
    };
    task.upper ? walk(smaller(kWarp, n - top), true) : walk(smaller(kWarp, n - top), false);
  }

  JAXLINALG_INLINE void fetch(const T* source, int tile) const {
    if (tile < index) {
      for_tile(source, tile, [](T& own, const T& element, int) { copy_async(&own, &element); });
    } else {
      for_tile(source, tile,
               [](T& own, const T& element, int below) { copy_async(&own, &element, below >= 0); });
    }
    commit_copy_group();
  }

  // Returns whether the lane's entries can be those of a factor.
  template <bool kDiagonal>
  JAXLINALG_INLINE bool store(int tile) const {
    bool sound = true;
    for_tile(static_cast<T*>(task.buffers.updated), tile, [&](T own, T& element, int below) {
      const T entry = select(kDiagonal && below < 0, T{}, own);
      sound &= is_sound(entry, kDiagonal && below == 0);
      element = entry;
    });
    return sound;
  }

  JAXLINALG_INLINE void rotate(int tile, int vector) const {
    constexpr int kTogether = 32 / sizeof(T);  // loads, which then overlap
    T* const row = shared.tiles[tile % 2][lane];
    T w = shared.w[vector][lane];
#pragma unroll 2
    for (int first = 0; first < kWarp; first += kTogether) {
      T entries[kTogether];
#pragma unroll
      for (int j = 0; j < kTogether; ++j) {
        entries[j] = row[first + j];
        const Elimination<T> rotation = shared.rotations[vector][first + j];
        rotation.apply(entries[j], w, task.downdate);
      }
#pragma unroll
      for (int j = 0; j < kTogether; ++j) row[first + j] = entries[j];
    }
    shared.w[vector][lane] = w;
  }

  // Zeroes 32 rows of the other triangle, beyond their diagonal tile. Early strips get long ones.
  JAXLINALG_INLINE void zero_rows() const {
    const int n = static_cast<int>(task.n), last = (n - 1) / kWarp;
    const int top = (task.upper ? last - index : index) * kWarp;
    const int left = task.upper ? 0 : top + kWarp, right = task.upper ? top : n;
    T* const corner = static_cast<T*>(task.buffers.updated) + (matrix * n + top) * n;
    const auto walk = [&]<class V>(V zeros) {
#pragma unroll 1
      for (int i = 0; i < smaller(kWarp, n - top); ++i) {
        for (int j = left + lane * V::kSize; j < right; j += kWarp * V::kSize)
          reinterpret_cast<V&>(corner[i * n + j]) = zeros;
      }
    };
    const bool aligned = (reinterpret_cast<std::uintptr_t>(corner) | n * sizeof(T)) % 16 == 0;
    aligned ? walk(Pack<T>{}) : walk(Vector<T, 1>{});
  }

  // Folds the next vectors into the strip. Returns what `store` does.
  JAXLINALG_INLINE bool sweep(int number) const {
    const std::int64_t first = std::int64_t{number} * kSweepVectors, row = index * kWarp + lane;
    const int count = places_before(task.vectors, first, kSweepVectors);
    const auto* source = static_cast<const T*>(number ? task.buffers.updated : task.buffers.factor);
    const auto v = static_cast<const T*>(task.buffers.v) + first;
    fetch(source, 0);
    for (int k = 0; k < count; ++k) {
      const T entry = row < task.n ? v[(matrix * task.n + row) * task.vectors + k] : T{};
      shared.w[k][lane] = select(task.upper, conj(entry), entry);
    }

    bool sound = true;
#pragma unroll 1
    for (int tile = 0; tile < index; ++tile) {
      fetch(source, tile + 1);
#pragma unroll 1
      for (int k = 0; k < count; ++k) {
        // All later strips wait for the same words, so all but the next one poll only the first.
        if (tile + 1 < index) mail(first + k).await(tile, k % 2);
        shared.rotations[k][lane] = mail(first + k).receive(tile, k % 2, lane);
      }
      wait_for_copy_groups<1>();
      sync_block();
#pragma unroll 1
      for (int k = 0; k < count; ++k) rotate(tile, k);
      sync_block();
      if (tile + 1 < index) sound &= store<false>(tile);  // The last waits, to shorten the chain.
      sync_block();
    }

    wait_for_copies();
    sync_block();
    const int order = places_before(task.n, index * kWarp, kWarp);
#pragma unroll 1
    for (int k = 0; k < count; ++k) {
      const Elimination<T> rotation = fold_into_triangle<kWarp>(
          shared.tiles[index % 2][lane], shared.w[k][lane], order, task.downdate);
      mail(first + k).send(index, k % 2, lane, rotation);
    }
    sync_block();
    if (index > 0) sound &= store<false>(index - 1);
    sound &= store<true>(index);
    sync_block();
    return sound;
  }
};

template <class T>
__global__ void __launch_bounds__(kWarp) update_in_strips(StripTask<T> task) {
  await_earlier_kernels();
  // A block waits only for lower tickets, whose blocks have started. Every matrix's first strip
  // comes before any second, so that in a large batch none waits at all.
  int ticket = threadIdx.x == 0 ? atomic_increment(&task.counters()(0, 0, task.kTicket)) : 0;
  ticket = lanes_broadcast<kWarp>(ticket, 0);
  const int batch = static_cast<int>(task.batch);
  const Strip<T> strip{task, *reinterpret_cast<StripStorage<T>*>(shared_memory()), ticket % batch,
                       ticket / batch};

  bool sound = true;  // Only the last sweep counts: it may fill a pivot that was zero.
#pragma unroll 1
  for (int sweep = 0; sweep < ceil_div(task.vectors, kSweepVectors); ++sweep)
    sound = strip.sweep(sweep);
  if (warp_any(!sound) && threadIdx.x == 0)
    atomic_max(&task.counters()(strip.matrix, 0, task.kFailed), 1);
  strip.zero_rows();
}

template <class T>
class Strips {
 public:
  Strips(const CholeskyUpdate& problem, void* workspace)
      : problem_(problem),
        strips_(ceil_div(problem.n, kWarp)),
        allocator_(workspace, problem.batch),
        slots_(allocator_.take<std::uint64_t>(
            1, 1 + ceil_div(problem.vectors, 2) * StripTask<T>::Mail::words(strips_))) {}

  std::size_t workspace_per_matrix() const { return allocator_.bytes_per_matrix(); }

  void run(const CholeskyUpdate::Buffers& buffers, Stream stream) const {
    const std::int64_t batch = problem_.batch, n = problem_.n;
    const StripTask<T> task{{problem_, buffers}, slots_};
    clear(batch, slots_, stream);
    launch<update_in_strips<T>>({batch * strips_, kWarp, sizeof(StripStorage<T>), Start::kEarly},
                                stream, task);
    const auto updated = Matrices<T>::compact(buffers.updated, n, n);
    elementwise(batch, n, n, FillNan<T>{updated, task.counters().from(0, task.kFailed)}, stream);
  }

 private:
  CholeskyUpdate problem_;
  std::int64_t strips_;
  BumpAllocator allocator_;
  Matrices<std::uint64_t> slots_;
};

}  // namespace jaxlinalg::cuda::update
