// Reduces the leading columns of a Hermitian matrix whose triangle is spread over many blocks.
//
// The indices are cut into ranges, and a block holds the tile of one pair of ranges: the upper one,
// in which the pivot's entries are a row. One pass applies the last reflector and multiplies by the
// next column's raw tail t. Each block then sends its sums, and adds up all that concern its two
// ranges. So a column costs one trip through the L2 cache, however many blocks there are.
#pragma once

#include "cuda/eigh/remainder.cuh"
#include "cuda/householder/grid_arrangement.cuh"
#include "cuda/householder/reflection.cuh"

namespace jaxlinalg::cuda::eigh {

template <class T>
struct GridReduction : Remainder<T> {
  // The scalars that all need are sums of 16 slots: one from each range, or for t^H A t one from
  // each block, in several such groups.
  enum Scalar { kSquare, kPivotDiagonal, kAlpha, kCross, kQuadratic };
  static constexpr int kQuadratics = ceil_div(kMostSenders + 1, 2);

  std::int64_t batch;
  householder::GridLayout layout;
  // A row for each set: the scalars of each range and of each block, and then for each range the
  // pivot's column and each sender's sums, all as long as the shape's side.
  Matrices<T> slots;

  // Each sender's scalars have a cache line: stores from many blocks to one would queue up.
  static constexpr int kLine = 128 / sizeof(T);

  __host__ __device__ static constexpr int scalar_slots(int ranges) {
    return ranges * (ranges + 3) / 2 * kLine;
  }
  static constexpr int slot_entries(int ranges, int side) {
    return scalar_slots(ranges) + ranges * (ranges + 1) * side;
  }
  static constexpr int slot_room(int size) { return 48 * size; }
};

template <class T, class Shape>
class GridReducer {
  using R = Real<T>;
  using Task = GridReduction<T>;
  using Tile = householder::GridTile<T, Shape, true>;
  using Row = typename Tile::Row;
  static constexpr int kSide = Shape::kCols, kPack = Tile::kPack, kLanes = Tile::kLanes;
  static constexpr int kThreads = Tile::kThreads;
  // The vectors have the entries of the tile's rows, then those of its columns. A thread owns one,
  // or two adjacent ones.
  static constexpr int kLength = 2 * kSide, kOwn = ceil_div(kLength, kThreads);
  static constexpr int kPartStride = kLength + (ceil_div(Task::kQuadratic + 1, kPack) | 1) * kPack;
  using Own = Vector<T, kOwn>;
  static_assert(kOwn <= smaller(2, kPack) && kLanes == kMostSenders);

 public:
  struct alignas(16) Shared {
    T v[kLength], w[kLength];  // the update that is due: A -= v w^H + w v^H
    T tail[kLength];           // zero down to the pivot
    typename Tile::Offered offered;
    T parts[kLanes][kPartStride];  // of the vectors' entries, then of the scalars
    T totals[kLanes];
  };

  JAXLINALG_INLINE GridReducer(const Task& p, std::int64_t matrix, int block, int across)
      : p_(p),
        matrix_(matrix),
        down_(block - across * (across + 1) / 2),
        across_(across),
        tile_(p.a, matrix, p.size, p.layout, down_ * side(), across * side(), &shared() + 1),
        slots_(opaque(&p.slots(matrix, 0, 0))),
        sent_(scalar() == Task::kQuadratic ? (ranges() + block) * Task::kLine
                                           : across * Task::kLine + scalar()) {
    const int quadratic = threadIdx.x - Task::kQuadratic * kLanes;
    received_ = quadratic >= 0 ? (ranges() + quadratic) * Task::kLine
                               : Tile::lane() * Task::kLine + Tile::line();
    if (quadratic >= 0 ? quadratic >= ranges() * (ranges() + 1) / 2 : Tile::lane() >= ranges())
      received_ = -1;
    const int local = place() - (in_rows() ? 0 : kSide), range = in_rows() ? down_ : across_;
    index_ = local < side() ? range * side() + local : -kOwn;
    inbox_ = Task::scalar_slots(ranges()) + range * (ranges() + 1) * kSide + local;
    row_ = opaque(&p.a(matrix, larger(index_, 0), 0));
  }

  JAXLINALG_INLINE void run() {
    tile_.load();
    if (threadIdx.x < kLanes) {
      for (int i = kLength; i < kPartStride; ++i) shared().parts[threadIdx.x][i] = T{};
    }
    sync_block();
    if (place() < kLength) {
      Own column;
#pragma unroll
      for (int e = 0; e < kOwn; ++e)
        column.at[e] = within(index_ + e, p_.size) ? row_[e * p_.a.stride] : T{};
      own(shared().v) = own(shared().w) = {};
      take_entries(index_ - 1, column);
      if (index_ == 0 && reports()) p_.diagonal(matrix_, 0, 0) = real(column.at[0]);
    }
    int range = 0, local = 1;  // of the pivot
#pragma unroll 1
    for (int k = 0;; ++k) {
      sync_block();
      update_and_multiply();
      if (k == p_.steps) break;
      if (down_ == range) tile_.offer_row(local, shared().offered);
      const Round round{static_cast<unsigned>(k)};
      T* const slots = slots_ + round.set() * static_cast<unsigned>(p_.slots.stride);
      sync_block();
      send(round, slots, range, local);
      reflect(round, slots, k + 1, range);
      if (++local == side()) local = 0, ++range;
    }
    tile_.store(p_.steps - down_ * side(), p_.steps - across_ * side());
    sync_block();
  }

 private:
  JAXLINALG_INLINE static Shared& shared() { return *reinterpret_cast<Shared*>(shared_memory()); }
  JAXLINALG_INLINE static int place() { return kOwn * threadIdx.x; }
  JAXLINALG_INLINE static bool in_rows() { return place() < kSide; }
  JAXLINALG_INLINE static Own& own(T* vector) { return reinterpret_cast<Own&>(vector[place()]); }
  // The last threads each send one.
  JAXLINALG_INLINE static int scalar() { return kThreads - 1 - threadIdx.x; }
  JAXLINALG_INLINE int side() const { return p_.layout.cols; }
  JAXLINALG_INLINE int ranges() const { return p_.layout.down; }
  JAXLINALG_INLINE bool on_diagonal() const { return down_ == across_; }
  // Of all who own an entry, one stores its results.
  JAXLINALG_INLINE bool reports() const { return on_diagonal() && in_rows(); }

  // Of the column that is the next to be reduced. The first lies this far `below` its pivot.
  JAXLINALG_INLINE static void take_entries(int below, Own column) {
    const T alpha = select(below < 0, column.at[kOwn - 1], column.at[0]);
    if (within(-below, kOwn) && !in_rows()) shared().parts[0][kLength + Task::kAlpha] = alpha;
#pragma unroll
    for (int e = 0; e < kOwn; ++e) column.at[e] = select(below + e > 0, column.at[e], T{});
    own(shared().tail) = column;
  }

  // Leaves the parts of A t, t^H t and t^H A t.
  JAXLINALG_INLINE void update_and_multiply() {
    Row v_across, w_across, t_across, col_sums = {};
    Tile::load_row(w_across, shared().w + kSide);
    Tile::load_row(v_across, shared().v + kSide);
    Tile::load_row(t_across, shared().tail + kSide);
    R square = 0, quadratic = 0;
    Tile::for_each_entry([&](int p, int e) { square = add_square(square, t_across[p].at[e]); });
    if (Tile::line() == 0)
      shared().parts[Tile::lane()][kLength + Task::kSquare] = from_real<T>(square);
    tile_.template for_each_group<false>([&](int top, auto rows) {
      const Pack<T> v = load_pack(shared().v + top), w = load_pack(shared().w + top);
      const Pack<T> t = load_pack(shared().tail + top);
      Pack<T> row_sums = {};
      rows([&](int s, Row& row) {
        Tile::for_each_entry([&](int p, int e) {
          row[p].at[e] = fma(-v.at[s], conj(w_across[p].at[e]), row[p].at[e]);
        });
        Tile::for_each_entry([&](int p, int e) {
          row[p].at[e] = fma(-w.at[s], conj(v_across[p].at[e]), row[p].at[e]);
        });
        Tile::for_each_entry([&](int p, int e) {
          col_sums[p].at[e] = fma(conj(row[p].at[e]), t.at[s], col_sums[p].at[e]);
        });
        Tile::for_each_entry([&](int p, int e) {
          row_sums.at[s] = fma(row[p].at[e], t_across[p].at[e], row_sums.at[s]);
        });
      });
#pragma unroll
      for (int s = 0; s < kPack; ++s) quadratic += real(conj(t.at[s]) * row_sums.at[s]);
      store_pack(shared().parts[Tile::lane()] + top, row_sums);
    });
    T* const line = shared().parts[Tile::line()];
#pragma unroll
    for (int p = 0; p < Tile::kPacks; ++p) store_pack(line + kSide + Tile::col(p), col_sums[p]);
    line[kLength + Task::kQuadratic] =
        from_real<T>(lanes_sum<kLanes>(on_diagonal() ? quadratic : 2 * quadratic));
  }

  // The pivot is entry `local` of `range`. One block speaks for each range of columns: that with
  // the pivot's row, or for a finished range the one on the diagonal, to keep the tags in step.
  JAXLINALG_INLINE void send(Round round, T* slots, int range, int local) {
    const bool speaks = down_ == smaller(across_, range);
    if (scalar() <= Task::kQuadratic) {
      const int column = scalar() == Task::kCross ? local : kLength + scalar();
      const T sum = Tile::template sum_parts<1>(shared().parts[0] + column, kPartStride).at[0];
      diagonal_ = tile_.template entry<true>(local, local, shared().offered);
      const bool counts = scalar() == Task::kSquare || scalar() == Task::kQuadratic ||
                          (scalar() == Task::kCross ? across_ >= range : across_ == range);
      if (speaks || scalar() == Task::kQuadratic) {
        round.send(slots + sent_,
                   select(counts, select(scalar() == Task::kPivotDiagonal, diagonal_, sum), T{}));
      }
    }
    if (index_ < 0) return;
    if (!reports()) {
      round.send(slots + (inbox_ + (1 + (in_rows() ? across_ : down_)) * kSide),
                 Tile::template sum_parts<kOwn>(shared().parts[0] + place(), kPartStride));
    }
    if (!in_rows() && speaks) {
      Own column;
#pragma unroll
      for (int e = 0; e < kOwn; ++e)
        column.at[e] =
            conj(tile_.template entry<true>(local, place() - kSide + e, shared().offered));
      round.send(slots + inbox_, column);
    }
  }

  // Receives the sums, and makes v, w and the next tail.
  JAXLINALG_INLINE void reflect(Round round, const T* slots, int pivot, int range) {
    Inbox<T> scalars(slots + received_, received_ >= 0);
    Inbox<T, kOwn> column(slots + inbox_, index_ >= 0);
    const Own a_t = with_senders(ranges(), [&]<int kMost>(AtMost<kMost>) {
      SumInbox<T, kSide, kMost, kOwn> sums(slots + inbox_ + kSide, index_ >= 0 ? ranges() : 0);
      receive(round, scalars, sums, column);
      shared().totals[Tile::line()] = lanes_sum<kLanes>(scalars.sum().at[0]);
      return sums.total();
    });
    sync_block();

    T totals[kLanes];
    load_packs(totals, shared().totals);
    R quadratics[3] = {};
#pragma unroll
    for (int i = 0; i < Task::kQuadratics; ++i)
      quadratics[i % 3] += real(totals[Task::kQuadratic + i]);
    const householder::Reflection<T> h(totals[Task::kAlpha], real(totals[Task::kSquare]));
    const householder::ReflectedUpdate<T> update(h, real(totals[Task::kPivotDiagonal]),
                                                 totals[Task::kCross],
                                                 quadratics[0] + quadratics[1] + quadratics[2]);
    if (place() < kLength) {
      const Own t = own(shared().tail), a_e = column.sum();
      Own v, w, next;
#pragma unroll
      for (int e = 0; e < kOwn; ++e) {
        const int i = index_ + e;
        const auto found = update.entries(i - pivot, t.at[e], a_t.at[e], a_e.at[e]);
        v.at[e] = found.v, w.at[e] = found.w, next.at[e] = found.next;
        if (reports() && i > pivot && i < p_.size)
          row_[e * static_cast<int>(p_.a.stride) + pivot - 1] = found.v;
      }
      own(shared().v) = v;
      own(shared().w) = w;
      take_entries(index_ - pivot - 1, next);
    }
    if (scalar() == Task::kPivotDiagonal && on_diagonal() && down_ == range) {
      p_.tau(matrix_, 0, pivot - 1) = h.tau;
      p_.off_diagonal(matrix_, 0, pivot - 1) = h.beta;
      p_.diagonal(matrix_, 0, pivot) = real(diagonal_) - 2 * real(update.w_pivot);
    }
  }

  const Task& p_;
  const std::int64_t matrix_;
  const int down_, across_;  // the tile's ranges, of which the first is not the later
  Tile tile_;
  T* const slots_;
  const int sent_;
  int received_;       // the slots of the thread's scalars; negative for none
  int index_, inbox_;  // of its first entry; all its indices are negative beyond the ranges
  T* row_;             // that entry's, in memory
  T diagonal_;         // the pivot's entry, without the error of a tag
};

template <class T, class Shape>
__global__ void __launch_bounds__(Shape::kThreads, 1) reduce_on_grid(GridReduction<T> p) {
  await_earlier_kernels();
  const int blocks = p.layout.down * (p.layout.down + 1) / 2, block = blockIdx.x % blocks;
  int across = 0;
  while ((across + 1) * (across + 2) / 2 <= block) ++across;
#pragma unroll 1
  for (std::int64_t matrix = blockIdx.x / blocks; matrix < p.batch; matrix += gridDim.x / blocks)
    GridReducer<T, Shape>(p, matrix, block, across).run();
}

template <class T, class... Shapes>
householder::GridArrangement<GridReduction<T>> arrange_among(std::int64_t batch, int size) {
  using Task = GridReduction<T>;
  householder::GridArrangement<Task> best;
  for (int ranges = 2; ranges <= smaller(kMostSenders, size / kWarp); ++ranges) {
    const int side = round_up(ceil_div(size, ranges), Pack<T>::kSize);
    const auto consider = [&]<class Shape>(Shape) {
      if (side > Shape::kCols) return false;
      if (Task::slot_entries(ranges, Shape::kCols) > Task::slot_room(size)) return true;
      best.template consider<T, Shape>(
          launch<reduce_on_grid<T, Shape>, GridReduction<T>>, batch, householder::Sharing::kGrid,
          ranges * (ranges + 1) / 2, {ranges, ranges, side, side},
          sizeof(typename GridReducer<T, Shape>::Shared), 4, 2 * ranges * side, false);
      return true;
    };
    if ((ranges - 1) * side < size) (consider(Shapes{}) || ...);
  }
  return best;
}

// The narrowest shape that takes a tile serves it.
template <class T>
householder::GridArrangement<GridReduction<T>> arrange_grid(std::int64_t batch, int size) {
  using householder::GridShape;
  if constexpr (sizeof(T) == 4) {
    return arrange_among<T, GridShape<64, 64>, GridShape<128, 128>, GridShape<192, 192>,
                         GridShape<256, 128>>(batch, size);
  } else if constexpr (sizeof(T) == 8) {
    return arrange_among<T, GridShape<64, 64>, GridShape<96, 96>, GridShape<128, 96>>(batch, size);
  } else {
    return arrange_among<T, GridShape<32, 32>, GridShape<64, 64>, GridShape<96, 48>>(batch, size);
  }
}

}  // namespace jaxlinalg::cuda::eigh
