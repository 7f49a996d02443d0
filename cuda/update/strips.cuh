// The update of a factor of any size, as a wavefront. A block is one warp, and owns a strip of 32
// rows. It streams the strip's tiles through the rotations of the strips above as these appear,
// then finds its own in the diagonal tile, and publishes them. Only that tile and the one before it
// lie on the chain of dependent steps.
#pragma once

#include "cuda/common/all_reduce.cuh"
#include "cuda/common/clear.cuh"
#include "cuda/common/failures.cuh"
#include "cuda/update/elimination.cuh"
#include "cuda/update/routes.h"
#include "cuda/update/tile.cuh"

namespace jaxlinalg::cuda::update {

// The vectors of one sweep over a strip. With more, fewer strips would fit in a multiprocessor.
constexpr int kSweepVectors = 4;

// Where a strip leaves the rotations of one vector, a lane's each.
template <class T>
struct Mailbox {
  using Slots = AllReduce<Elimination<T>, kWarp>;
  using Contents = typename Slots::Contents;
  static constexpr int kWords = Slots::kWords * kWarp;  // of one sender's first round
  Slots slots;

  JAXLINALG_INLINE void send(Elimination<T> own) const { slots.send(0, 0, threadIdx.x, own); }
  JAXLINALG_INLINE Contents peek() const { return slots.peek(0, 0, threadIdx.x); }

  // After a `peek` that has `seen` them, or came too soon. All later strips wait for the same
  // words, so those that are in no hurry poll only the first.
  JAXLINALG_INLINE Elimination<T> receive(const Contents& seen, bool urgent) const {
    if (!warp_any(!seen.are_of(0))) return seen.value();
    if (!urgent) slots.await(0, 0);
    return slots.receive(0, 0, threadIdx.x);
  }
};

template <class T>
struct StripTask : Task<CholeskyUpdate> {
  // One row for each matrix, zero at the start: a word of counters, and then each vector's
  // rotations. The first matrix's ticket counter serves all.
  static constexpr int kFailed = 0, kTicket = 1;
  Matrices<std::uint64_t> slots;
  bool aligned;  // Every row of both factors starts a pack.

  __host__ __device__ Matrices<int> counters() const {
    return {reinterpret_cast<int*>(slots.data), 0, 2 * slots.batch_stride};
  }
};

template <class T>
struct StripStorage {
  // The tiles of a span are stored and replaced together: memory is slow on fewer bytes of a row.
  static constexpr int kSpan = ceil_div<int>(256, kWarp * sizeof(T));
  static constexpr int kStages = larger<int>(2, 24 / sizeof(T));

  Elimination<T> rotations[kWarp];
  T w[kSweepVectors][kWarp];
  Tile<T> tiles[kStages];

  // A small factor does not reach the last stages.
  static constexpr std::size_t bytes(std::int64_t strips) {
    return sizeof(StripStorage) - larger<std::int64_t>(0, kStages - strips) * sizeof(Tile<T>);
  }
};

template <class T, bool kUpper>
struct Strip {
  using Row = TileRow<T, kUpper>;
  static constexpr int kSpan = StripStorage<T>::kSpan, kStages = StripStorage<T>::kStages;

  const StripTask<T>& task;
  StripStorage<T>& shared;
  std::int64_t matrix;
  int index, lane = threadIdx.x;

  JAXLINALG_INLINE Mailbox<T> mail(std::int64_t vector, int strip) const {
    const std::int64_t place = vector * ceil_div(task.n, kWarp) + strip;
    return {{&task.slots(matrix, 0, 1 + place * Mailbox<T>::kWords)}};
  }

  JAXLINALG_INLINE Tile<T>& stage(unsigned tile) const { return shared.tiles[tile % kStages]; }

  template <class Element, class Visit>
  JAXLINALG_INLINE void for_each_vector(Element* matrices, int tile, Visit visit) const {
    const int n = static_cast<int>(task.n);
    const int top = (kUpper ? tile : index) * kWarp, left = (kUpper ? index : tile) * kWarp;
    stage(tile).for_each_vector(matrices + (matrix * n + top) * n + left, n, n - top, n - left,
                                task.aligned, visit);
  }

  JAXLINALG_INLINE void fetch(const T* source, int tile) const {
    if (tile <= index)
      for_each_vector(source, tile, [](auto& own, auto& stored) { copy_async(&own, &stored); });
    commit_copy_group();
  }

  // Returns whether the lane's entries are finite.
  JAXLINALG_INLINE bool store(int tile) const {
    T nothing{};  // or NaN
    for_each_vector(static_cast<T*>(task.buffers.updated), tile, [&](auto own, auto& stored) {
      stored = own;
#pragma unroll
      for (const T entry : own.at) nothing = fma(entry, Real<T>(0), nothing);
    });
    return is_zero(nothing);
  }

  // The lane's row of a tile, by the rotations that the lanes have. Returns what is left of `w`.
  JAXLINALG_INLINE T rotate(int tile, Elimination<T> own, T w) const {
    shared.rotations[lane] = own;
    sync_block();
    const Row row(stage(tile));
    const auto walk = [&](bool downdate) {
#pragma unroll(sizeof(T) == 4 ? 4 : 2)
      for (int first = 0; first < kWarp; first += Row::kTogether) {
        T entries[Row::kTogether];
        row.load(entries, first);
#pragma unroll
        for (int j = 0; j < Row::kTogether; ++j) {
          const Elimination<T> rotation = shared.rotations[first + j];
          rotation.apply(entries[j], w, downdate);
        }
        row.store(entries, first);
      }
    };
    task.downdate ? walk(true) : walk(false);
    sync_block();
    return w;
  }

  // Finds and sends a vector's rotations, and applies them to the diagonal tile.
  JAXLINALG_INLINE void fold(std::int64_t vector, T w) const {
    const int order = places_before(task.n, index * kWarp, kWarp);
    const Row row(stage(index));
    if (const auto [found, rotation, pivot] = substitute(row, w, order, task.downdate); found) {
      mail(vector, index).send(rotation);
      rotate(index, rotation, w);
      row[lane] = pivot;
    } else {
      mail(vector, index).send(fold_into_triangle<kWarp>(row, w, order, task.downdate));
    }
  }

  // Zeroes 32 rows of the other triangle, beyond their diagonal tile. Early strips get long ones.
  JAXLINALG_INLINE void zero_rows() const {
    const int n = static_cast<int>(task.n), last = (n - 1) / kWarp;
    const int top = (kUpper ? last - index : index) * kWarp;
    const int left = kUpper ? 0 : top + kWarp, right = kUpper ? top : n;
    T* const corner = static_cast<T*>(task.buffers.updated) + (matrix * n + top) * n;
    const auto walk = [&]<class V>(V zeros) {
#pragma unroll 1
      for (int i = 0; i < smaller(kWarp, n - top); ++i) {
        for (int j = left + lane * V::kSize; j < right; j += kWarp * V::kSize)
          reinterpret_cast<V&>(corner[i * n + j]) = zeros;
      }
    };
    task.aligned ? walk(Pack<T>{}) : walk(Vector<T, 1>{});
  }

  // Folds the next vectors into the strip. Returns whether the lane's entries can be a factor's.
  JAXLINALG_INLINE bool sweep(int number) const {
    const std::int64_t first = std::int64_t{number} * kSweepVectors, row = index * kWarp + lane;
    const int count = places_before(task.vectors, first, kSweepVectors);
    const auto* source = static_cast<const T*>(number ? task.buffers.updated : task.buffers.factor);
    const auto v = static_cast<const T*>(task.buffers.v) + first;
    auto next = mail(first, 0).peek();
#pragma unroll 1
    for (int tile = 0; tile < kStages; ++tile) fetch(source, tile);
    for (int k = 0; k < count; ++k) {
      const T entry = row < task.n ? v[(matrix * task.n + row) * task.vectors + k] : T{};
      shared.w[k][lane] = kUpper ? conj(entry) : entry;
    }

    bool sound = true;
    int stored = 0;
#pragma unroll 1
    for (int tile = 0; tile < index; ++tile) {
      wait_for_copy_groups<kStages - kSpan>();
#pragma unroll 1
      for (int k = 0; k < count; ++k) {
        const Elimination<T> rotation = mail(first + k, tile).receive(next, tile + 1 == index);
        next = (k + 1 < count ? mail(first + k + 1, tile) : mail(first, tile + 1)).peek();
        shared.w[k][lane] = rotate(tile, rotation, shared.w[k][lane]);
      }
      // The last span is stored later, to shorten the chain.
      if (tile + 1 - stored < kSpan || tile + 1 == index) continue;
#pragma unroll 1
      for (; stored <= tile; ++stored) {
        sound &= store(stored);
        fetch(source, stored + kStages);  // Each lane refills only what it has stored.
      }
    }

    wait_for_copies();
    sync_block();
#pragma unroll 1
    for (int k = 0; k < count; ++k) fold(first + k, shared.w[k][lane]);
    const Row own(stage(index));
#pragma unroll 1
    for (int j = lane + 1; j < kWarp; ++j) own[j] = T{};
    sound &= row >= task.n || real(own[lane]) > 0;
    sync_block();
#pragma unroll 1
    for (; stored <= index; ++stored) sound &= store(stored);
    return sound;
  }
};

template <class T, bool kUpper>
__global__ void __launch_bounds__(kWarp) update_in_strips(StripTask<T> task) {
  await_earlier_kernels();
  // A block waits only for lower tickets, whose blocks have started. Every matrix's first strip
  // comes before any second, so that in a large batch none waits at all.
  int ticket = threadIdx.x == 0 ? atomic_increment(&task.counters()(0, 0, task.kTicket)) : 0;
  ticket = lanes_broadcast<kWarp>(ticket, 0);
  const int batch = static_cast<int>(task.batch);
  const Strip<T, kUpper> strip{task, *reinterpret_cast<StripStorage<T>*>(shared_memory()),
                               ticket % batch, ticket / batch};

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
            1, 1 + problem.vectors * strips_ * Mailbox<T>::kWords)) {}

  std::size_t workspace_per_matrix() const { return allocator_.bytes_per_matrix(); }

  void run(const CholeskyUpdate::Buffers& buffers, Stream stream) const {
    const std::int64_t batch = problem_.batch, n = problem_.n;
    const auto starts = reinterpret_cast<std::uintptr_t>(buffers.factor) |
                        reinterpret_cast<std::uintptr_t>(buffers.updated) | n * sizeof(T);
    const StripTask<T> task{{problem_, buffers}, slots_, starts % 16 == 0};
    clear(batch, slots_, stream);
    const Grid grid{batch * strips_, kWarp, StripStorage<T>::bytes(strips_), Start::kEarly};
    task.upper ? launch<update_in_strips<T, true>>(grid, stream, task)
               : launch<update_in_strips<T, false>>(grid, stream, task);
    const auto updated = Matrices<T>::compact(buffers.updated, n, n);
    fill_failed<T>(batch, n, n, updated, task.counters().from(0, task.kFailed), stream);
  }

 private:
  CholeskyUpdate problem_;
  std::int64_t strips_;
  BumpAllocator allocator_;
  Matrices<std::uint64_t> slots_;
};

}  // namespace jaxlinalg::cuda::update
