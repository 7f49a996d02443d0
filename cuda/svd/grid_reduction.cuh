// Reduces the leading rows and columns of a square matrix that is spread over a grid of blocks, or
// held by one, to a real upper bidiagonal matrix.
//
// A step has two halves that mirror each other. A pass applies the last reflector, and multiplies
// by the next one's raw tail. The blocks of a column (or a row) of the grid then send each other
// their sums, and each finds the reflector and the next tail for its own entries.
#pragma once

#include "cuda/householder/grid_arrangement.cuh"
#include "cuda/householder/reflection.cuh"
#include "cuda/svd/cluster_exchange.cuh"
#include "cuda/svd/remainder.cuh"

namespace jaxlinalg::cuda::svd {

template <class T>
struct GridReduction : Remainder<T> {
  householder::GridLayout layout;
  // A row for each half and each set. The blocks that exchange sums have, for each section: their
  // squares, the entry that heads the tail, the pivot's line, and then each one's sums.
  Matrices<T> slots;
  // Each square has a sector of the cache: stores from many blocks to one would queue up.
  static constexpr int kSector = 32 / sizeof(T), kHead = kMostSenders * kSector;
  static constexpr int kLine = kHead + 4 * kSector;

  __host__ __device__ static constexpr int section_slots(int senders, int width) {
    return kLine + (senders + 1) * width;
  }
  static constexpr int slot_room(int size) { return smaller(26, size / 10) * size; }
};

using householder::Sharing;

template <class T, class Shape, Sharing kSharing>
class GridReducer {
  static constexpr bool kAlone = kSharing == Sharing::kNone,
                        kInCluster = kSharing == Sharing::kCluster;
  using R = Real<T>;
  using Task = GridReduction<T>;
  using Tile = householder::GridTile<T, Shape>;
  using Row = typename Tile::Row;
  static constexpr int kCols = Shape::kCols, kPack = Tile::kPack, kLanes = Tile::kLanes;
  static constexpr int kThreads = Tile::kThreads, kEntries = Tile::kPacks * kPack;
  static_assert(Shape::kHeldRows <= kCols);

  // The update that is due is one side's tail times the other's weights.
  struct Vectors {
    T weights[kCols], tail[kCols];
  };

  // The rows come in sections as long as a row, so that all strides are constants.
  struct Section : Vectors {
    T parts[kLanes][kCols + kPack];  // The first section's also serve the columns.
  };

  using Exchange = ClusterExchange<T, kCols>;
  using Exchanges = Exchange[2][2];  // for each half
  static_assert(!kInCluster || !Tile::kExtends);

  // The other sections and the images follow, or a cluster's exchanges.
  struct alignas(16) Shared {
    Vectors across;
    typename Tile::Offered offered;
    R squares[kLanes];
    Pack<T> heads[2];
    Section first;
  };

 public:
  __host__ __device__ static constexpr int sections(int rows) { return ceil_div(rows, kCols); }

  __host__ __device__ static constexpr std::size_t vector_bytes(int rows) {
    return sizeof(Shared) +
           (kInCluster ? sizeof(Exchanges) : (sections(rows) - 1) * sizeof(Section));
  }

  JAXLINALG_INLINE GridReducer(const Task& p, std::int64_t matrix, int down, int across)
      : p_(p),
        matrix_(matrix),
        down_(kAlone ? 0 : down),
        across_(kAlone ? 0 : across),
        top_(down_ * p.layout.rows),
        left_(across_ * p.layout.cols),
        tile_(p.a, matrix, p.size, p.layout, top_, left_,
              shared_memory() + vector_bytes(p.layout.rows)),
        left_slots_(
            opaque(&p.slots(matrix, 0, across_ * Task::section_slots(p.layout.down, kCols)))),
        right_slots_(opaque(&p.slots(
            matrix, 2,
            down_ * sections(p.layout.rows) * Task::section_slots(p.layout.across, kCols)))) {}

  JAXLINALG_INLINE void run() {
    tile_.load();
    for (int i = threadIdx.x; i < sections(p_.layout.rows) * kCols; i += kThreads) {
      const T entry = i < p_.layout.rows && top_ + i < p_.size ? p_.a(matrix_, top_ + i, 0) : T{};
      section(i).weights[i % kCols] = T{};
      section(i).tail[i % kCols] = select(top_ + i > 0, entry, T{});
      if (i == 0) head<true>() = entry;
    }
    if (threadIdx.x < kCols)
      shared().across.weights[threadIdx.x] = shared().across.tail[threadIdx.x] = T{};
    if constexpr (kInCluster) {
      // A loop, so that it branches. Racecheck takes a predicated one for a write by every thread.
#pragma unroll 1
      for (int i = 0; i < (threadIdx.x == 0 ? 4 : 0); ++i) exchanges()[i / 2][i % 2].init();
      sync_cluster();
    }
#pragma unroll 1
    for (int k = 0;; ++k) {
      sync_block();
      multiply_from_left();
      if (k == p_.steps) break;
      reflect<true>(k);
      if (k + 1 == p_.size) break;
      sync_block();
      multiply_from_right();
      reflect<false>(k);
    }
    store();
    if constexpr (kInCluster) sync_cluster();
  }

 private:
  JAXLINALG_INLINE static Shared& shared() { return *reinterpret_cast<Shared*>(shared_memory()); }

  JAXLINALG_INLINE static Exchanges& exchanges() {
    return *reinterpret_cast<Exchanges*>(&shared() + 1);
  }

  JAXLINALG_INLINE static Section& section(unsigned row) {
    return (&shared().first)[Tile::kExtends ? row / kCols : 0];
  }
  JAXLINALG_INLINE static unsigned within_section(unsigned row) {
    return Tile::kExtends ? row % kCols : row;
  }

  // The entry before the tail of the reflector from the left (kLeft) or from the right.
  template <bool kLeft>
  JAXLINALG_INLINE static T& head() {
    return shared().heads[kLeft].at[0];
  }

  // No pass updates the pivot's column, which is the tail and its head.
  JAXLINALG_INLINE void store() {
    const int first_row = p_.steps - top_, first_col = p_.steps - left_;
    tile_.store(first_row, first_col);
    sync_block();
    if (within(first_col, p_.layout.cols)) {
      const int end = smaller(p_.layout.rows, p_.size - top_);
      for (int i = larger(first_row, 0) + threadIdx.x; i < end; i += kThreads) {
        p_.a(matrix_, top_ + i, p_.steps) =
            select(i == first_row, head<true>(), section(i).tail[i % kCols]);
      }
    }
    sync_block();
  }

  JAXLINALG_INLINE void multiply_from_left() {
    Row last_tail, sums = {};
    Tile::load_row(last_tail, shared().across.tail);
    R square = 0;
    tile_.template for_each_group<kSharing == Sharing::kGrid>([&](int top, auto rows) {
      const Pack<T> x = load_pack(section(top).weights + within_section(top));
      const Pack<T> t = load_pack(section(top).tail + within_section(top));
#pragma unroll
      for (const T& entry : t.at) square = add_square(square, entry);
      rows([&](int s, Row& row) {
        Tile::for_each_entry(
            [&](int p, int e) { row[p].at[e] = fma(-x.at[s], last_tail[p].at[e], row[p].at[e]); });
        Tile::for_each_entry(
            [&](int p, int e) { sums[p].at[e] = fma(conj(t.at[s]), row[p].at[e], sums[p].at[e]); });
      });
    });
#pragma unroll
    for (int p = 0; p < Tile::kPacks; ++p)
      store_pack(shared().first.parts[Tile::line()] + Tile::col(p), sums[p]);
    if (Tile::lane() == 0) shared().squares[Tile::line()] = square;
  }

  JAXLINALG_INLINE void multiply_from_right() {
    Row y, t;
    Tile::load_row(y, shared().across.weights);
    Tile::load_row(t, shared().across.tail);
    R square = 0;
#pragma unroll
    for (int j = 0; j < kEntries; ++j) square = add_square(square, t[j / kPack].at[j % kPack]);
    if (Tile::line() == 0) shared().squares[Tile::lane()] = square;
    tile_.template for_each_group<kSharing == Sharing::kGrid>([&](int top, auto rows) {
      const Pack<T> last_tail = load_pack(section(top).tail + within_section(top));
      Pack<T> sums = {};
      rows([&](int s, Row& row) {
        Tile::for_each_entry(
            [&](int p, int e) { row[p].at[e] = fma(-last_tail.at[s], y[p].at[e], row[p].at[e]); });
        Tile::for_each_entry(
            [&](int p, int e) { sums.at[s] = fma(row[p].at[e], conj(t[p].at[e]), sums.at[s]); });
      });
      store_pack(section(top).parts[Tile::lane()] + within_section(top), sums);
    });
  }

  using Found = HalfStep<T>;

  template <bool kLeft>
  JAXLINALG_INLINE Found own_part(int i, int pivot, bool has_pivot) const {
    const T* const parts =
        kLeft ? shared().first.parts[0] + i : section(i).parts[0] + within_section(i);
    R squares[kLanes];
    load_packs(squares, shared().squares);
    return {Tile::template sum_parts<1>(parts, kCols + kPack).at[0],
            has_pivot ? tile_.template entry<kLeft>(kLeft ? pivot : i, kLeft ? i : pivot,
                                                    shared().offered)
                      : T{},
            head<kLeft>(), pairwise_sum(squares)};
  }

  // Makes the reflector from the left (kLeft) or from the right, its weights and the other's tail.
  // Of two such reflectors only the second is kept.
  template <bool kLeft>
  JAXLINALG_INLINE void reflect(int k) {
    const householder::GridLayout& layout = p_.layout;
    const int senders = kLeft ? layout.down : layout.across, sender = kLeft ? down_ : across_;
    const int side = kLeft ? layout.cols : layout.rows, pivot = kLeft ? k - top_ : k + 1 - left_;
    const bool has_pivot = kAlone || within(pivot, kLeft ? layout.rows : layout.cols);
    if (has_pivot)
      kLeft ? tile_.offer_row(pivot, shared().offered)
            : tile_.offer_column(pivot, shared().offered);
    const Round round{static_cast<unsigned>(k)};
    T* const slots =
        (kLeft ? left_slots_ : right_slots_) + round.set() * static_cast<unsigned>(p_.slots.stride);
    const auto line_slot = [&](unsigned i) {
      if (kLeft || !Tile::kExtends) return slots + Task::kLine + i;
      return slots + Task::kLine + (i / kCols * Task::section_slots(senders, kCols) + i % kCols);
    };
    Exchange& exchange = exchanges()[kLeft][round.set()];
    const typename Exchange::Peers peers{kLeft ? across_ : down_ * layout.across,
                                         kLeft ? layout.across : 1, senders, sender};
    sync_block();

    if constexpr (kInCluster) {
      if (threadIdx.x < side)
        exchange.send_entry(peers, threadIdx.x, own_part<kLeft>(threadIdx.x, pivot, has_pivot),
                            has_pivot);
      if (threadIdx.x == kThreads - 1)
        exchange.send_scalars(peers, side, own_part<kLeft>(0, 0, false), has_pivot);
    } else if constexpr (!kAlone) {
      for_each_turn<kLeft>(side, [&](int i) {
        if (i >= side) return;
        const Found own = own_part<kLeft>(i, pivot, has_pivot);
        round.send(line_slot(i) + (1 + sender) * kCols, own.sum);
        if (has_pivot) round.send(line_slot(i), own.pivot_entry);
      });
      if (threadIdx.x == kThreads - 1) {
        const Found own = own_part<kLeft>(0, 0, false);
        round.send(reinterpret_cast<R*>(slots + sender * Task::kSector), own.square);
        if (has_pivot) round.send(slots + Task::kHead, own.alpha);
      }
    }

    const auto find = [&](int i) -> Found {
      if (kAlone) return own_part<kLeft>(smaller(i, side - 1), pivot, true);
      if (kInCluster) return exchange.receive(peers, k / 2, smaller(i, side - 1));
      return with_senders(senders, [&]<int kMost>(AtMost<kMost>) -> Found {
        const int lane = threadIdx.x % kMost;
        SumInbox<T, kCols, kMost> sums(line_slot(i) + kCols, i < side ? senders : 0);
        Inbox<T> line(line_slot(i), i < side), alpha(slots + Task::kHead, 1);
        Inbox<R> squares(reinterpret_cast<R*>(slots + lane * Task::kSector), lane < senders);
        receive(round, sums, line, alpha, squares);
        return {sums.total().at[0], line.sum().at[0], alpha.sum().at[0],
                lanes_sum<kMost>(squares.sum().at[0])};
      });
    };
    // The last warps keep the reflector, and may have no entries to see to.
    const int kept = kThreads - 1 - threadIdx.x;
    const bool reports =
        kLeft ? kept < kWarp && across_ == 0 : kept / kWarp * kWarp < layout.cols && down_ == 0;
    bool first = true;
    for_each_turn<kLeft>(side, reports, [&](int i) {
      const Found found = find(i);
      const householder::Reflection<T> h(kLeft ? found.alpha : conj(found.alpha), found.square);
      const T factor = kLeft ? conj(h.to_vector) : h.to_vector;
      const T weight = (kLeft ? conj(h.tau) : h.tau) * fma(factor, found.sum, found.pivot_entry);
      const int below = (kLeft ? left_ : top_) + i - (k + 1);
      if (i < side) {
        Vectors& vectors = kLeft ? shared().across : section(i);
        const unsigned place = kLeft ? i : within_section(i);
        vectors.weights[place] = select(below >= 0, conj(factor) * weight, T{});
        vectors.tail[place] = select(below > 0, found.pivot_entry - weight, T{});
        if (below == 0) head<!kLeft>() = found.pivot_entry - weight;
      }
      if (!reports || !first) return;
      first = false;
      if (kept == 0 && sender == 0) {
        p_.set_bidiagonal(matrix_, kLeft, k, h.beta);
        if (!kLeft) p_.tau(matrix_, 0, k) = h.tau;
      }
      if (!kLeft && kept < layout.cols && left_ + kept > k + 1 && left_ + kept < p_.size)
        p_.a(matrix_, k, left_ + kept) = h.to_vector * conj(shared().across.tail[kept]);
    });
  }

  template <bool kLeft, class Visit>
  JAXLINALG_INLINE static void for_each_turn(int side, Visit visit) {
    for_each_turn<kLeft>(side, false, visit);
  }

  // Whole warps: those that have entries, and for one turn those that are `wanted` anyway.
  template <bool kLeft, class Visit>
  JAXLINALG_INLINE static void for_each_turn(int side, bool wanted, Visit visit) {
    const int top = warp_index() * kWarp, lane = threadIdx.x % kWarp;
    if (top >= side && !wanted) return;
    visit(top + lane);
    if constexpr (!kLeft && Tile::kExtends && !kAlone) {
#pragma unroll 1
      for (int i = top + kThreads; i < side; i += kThreads) visit(i + lane);
    }
  }

  const Task& p_;
  const std::int64_t matrix_;
  const int down_, across_, top_, left_;
  Tile tile_;
  T *const left_slots_, *const right_slots_;
};

template <class T, class Shape, Sharing kSharing>
__global__ void __launch_bounds__(Shape::kThreads, kSharing == Sharing::kNone ? Shape::kBlocks : 1)
    bidiagonalize_on_grid(GridReduction<T> p) {
  await_earlier_kernels();
  const int blocks = p.layout.down * p.layout.across, block = blockIdx.x % blocks;
#pragma unroll 1
  for (std::int64_t matrix = blockIdx.x / blocks; matrix < p.batch; matrix += gridDim.x / blocks) {
    if (p.skips(matrix)) continue;
    GridReducer<T, Shape, kSharing>(p, matrix, block / p.layout.across, block % p.layout.across)
        .run();
  }
}

template <class T, class... Shapes>
householder::GridArrangement<GridReduction<T>> arrange_among(std::int64_t batch, int size) {
  using Task = GridReduction<T>;
  householder::GridArrangement<Task> best;
  const auto side = [&](int parts) { return round_up(ceil_div(size, parts), Pack<T>::kSize); };
  const auto consider = [&]<class Shape>(Shape) {
    using Reducer = GridReducer<T, Shape, Sharing::kGrid>;
    const int across = ceil_div(size, Shape::kCols), cols = side(across);
    for (int down = 1; down <= kMostSenders && across <= kMostSenders; ++down) {
      const int rows = side(down);
      const bool alone = down * across == 1;
      const int slots =
          larger(across * Task::section_slots(down, Shape::kCols),
                 down * Reducer::sections(rows) * Task::section_slots(across, Shape::kCols));
      if ((down - 1) * rows >= size) continue;
      const auto consider_as = [&]<Sharing kSharing>() {
        best.template consider<T, Shape>(launch<bidiagonalize_on_grid<T, Shape, kSharing>, Task>,
                                         batch, kSharing, down * across, {down, across, rows, cols},
                                         GridReducer<T, Shape, kSharing>::vector_bytes(rows), 2,
                                         (down * cols + across * rows) / 2, !alone);
      };
      if (alone) consider_as.template operator()<Sharing::kNone>();
      if (!alone && slots <= Task::slot_room(size))
        consider_as.template operator()<Sharing::kGrid>();
      if constexpr (!Shape::kExtends) {
        if (!alone && larger(down, across) <= kLongestClusterSide)
          consider_as.template operator()<Sharing::kCluster>();
      }
    }
  };
  (consider(Shapes{}), ...);
  return best;
}

// Its cycles are those of half a step.
template <class T>
householder::GridArrangement<GridReduction<T>> arrange_grid(std::int64_t batch, int size) {
  using householder::GridShape;
  if constexpr (sizeof(T) == 4) {
    return arrange_among<T, GridShape<64, 64, false, 4>, GridShape<128, 128, false, 2>,
                         GridShape<192, 192>, GridShape<256, 128>>(batch, size);
  } else if constexpr (sizeof(T) == 8) {
    return arrange_among<T, GridShape<64, 64, false, 2>, GridShape<128, 128>, GridShape<128, 96>>(
        batch, size);
  } else {
    return arrange_among<T, GridShape<32, 32, false, 2>, GridShape<64, 64>, GridShape<128, 32>>(
        batch, size);
  }
}

}  // namespace jaxlinalg::cuda::svd
