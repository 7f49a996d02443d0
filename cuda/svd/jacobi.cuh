// One-sided Jacobi (Hestenes) in registers: pairs of columns are rotated until all are orthogonal.
//
// A group of lanes holds two columns of A, each with its column of V. After every rotation one of
// the two moves on to a neighbour, in the odd-even order, so that all pairs meet once in a sweep.
#pragma once

#include "cuda/common/rotation.cuh"
#include "cuda/common/team.cuh"
#include "cuda/svd/orthogonality.cuh"
#include "cuda/svd/right_vectors.cuh"

namespace jaxlinalg::cuda::svd {

template <class T, int kSize, int kLanes, bool kVectors>
class Jacobi {
  using R = Real<T>;
  static constexpr int kThreads = kSize / 2 * kLanes, kRows = kSize / kLanes;
  static constexpr int kEntries = kVectors ? 2 * kRows : kRows, kPack = Pack<T>::kSize;
  using Column = T[kEntries];

 public:
  using Team = cuda::Team<kThreads, larger(kThreads, 2 * kWarp)>;

  struct Slot {
    R norms[kSize];
    int largest[Team::kWarps];
    // For each direction, what every thread is handed. Within a warp, columns move by shuffles.
    Pack<T> mailboxes[2][Team::kWarps == 1 ? 1 : kEntries / kPack]
                     [Team::kWarps == 1 ? 1 : kThreads];
  };
  using Chunk = cuda::Chunk<Team, Slot>;

  JAXLINALG_INLINE explicit Jacobi(const RightVectors<T>& problem)
      : p_(problem),
        chunk_(problem.batch),
        matrix_(chunk_.first + smaller(Team::index(), chunk_.count - 1)),
        rows_(static_cast<int>(problem.a.rows)),
        cols_(static_cast<int>(problem.a.cols)),
        groups_(ceil_div(cols_, 2)) {}

  JAXLINALG_INLINE void run() {
    const int size =
        Team::max(larger(load(x_, 2 * group()), load(y_, 2 * group() + 1)), chunk_.slot().largest);
    bool failed = !is_finite_magnitude<R>(size);
    const auto scale = Scale<R>::to(Exponent<R>::kRoomy, size);
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      x_[i] = select(failed, T{}, x_[i] * scale.factor());
      y_[i] = select(failed, T{}, y_[i] * scale.factor());
    }
    const R largest = from_high_word<R>(size) * scale.factor();
    negligible_ = largest * largest * Limits<R>::kEpsilon;

    // A team that has finished stands still, so that its bits do not depend on its neighbours.
    bool active = !failed && cols_ > 1;
#pragma unroll 1
    for (int sweep = 0; sweep < kMostSweeps && warp_any(active); ++sweep) {
      bool unsettled = false;
      odd_sweeps_ ^= active;
#pragma unroll 1
      for (int round = 0; round < groups_; ++round) {
        unsettled |= rotate(active, false);
        hand_on<0>(y_, active);
        unsettled |= rotate(active, group() == groups_ - 1);
        hand_on<1>(x_, active);
      }
      if constexpr (Team::kWarps > 1) {
        active = block_any(unsettled);
      } else {
        active = lanes_max<kThreads>(int{unsettled});
      }
    }
    store(scale, failed || active);
  }

 private:
  JAXLINALG_INLINE static int lane() { return Team::member() % kLanes; }
  JAXLINALG_INLINE static int group() { return Team::member() / kLanes; }
  JAXLINALG_INLINE static int row(int i) { return i * kLanes + lane(); }

  // Returns the entries' magnitude.
  JAXLINALG_INLINE int load(Column& column, int col) const {
    const T* const top = &p_.a(matrix_, 0, col);
    int size = 0;
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      column[i] = T{};
      if (row(i) < rows_ && col < cols_) column[i] = top[row(i) * static_cast<int>(p_.a.row_step)];
      if constexpr (kVectors) column[kRows + i] = from_real<T>(row(i) == col && col < cols_);
      size = larger(size, magnitude(column[i]));
    }
    return size;
  }

  JAXLINALG_INLINE static R square(const Column& column, int first) {
    R sum = 0;
#pragma unroll
    for (int i = 0; i < kRows; ++i) sum = add_square(sum, column[first + i]);
    return lanes_sum<kLanes>(sum);
  }

  // The two columns at the ends of the line only change places. Returns whether the pair's product
  // mattered.
  JAXLINALG_INLINE bool rotate(bool active, bool at_ends) {
    T x_y{};
#pragma unroll
    for (int i = 0; i < kRows; ++i) x_y = fma(conj(x_[i]), y_[i], x_y);
    x_y = lanes_sum<kLanes>(x_y);
    const R x_x = square(x_, 0), y_y = square(y_, 0);
    const Obliqueness<T> oblique(x_x, y_y, x_y, negligible_);
    const bool turns = active && !at_ends && oblique.shows;
    auto rotation = Rotation<T>::diagonalizing(x_x, y_y, select(turns, x_y, T{}));
    if (active && at_ends) rotation = {0, from_real<T>(1)};
#pragma unroll
    for (int i = 0; i < kEntries; ++i) rotation.apply(x_[i], y_[i]);
    return turns && oblique.matters;
  }

  // To the group before (0) or after (1), in a ring.
  template <int kDirection>
  JAXLINALG_INLINE void hand_on(Column& column, bool active) {
    const int ring = groups_ * kLanes, own = Team::member();
    int source = own + (kDirection == 0 ? kLanes : ring - kLanes);
    source = !active || own >= ring ? own : source < ring ? source : source - ring;
    if constexpr (Team::kWarps == 1) {
#pragma unroll
      for (T& entry : column) entry = lanes_broadcast<kThreads>(entry, source);
    } else {
      auto& mailbox = chunk_.slot().mailboxes[kDirection];
#pragma unroll
      for (int i = 0; i < kEntries; i += kPack) {
        Pack<T> pack;
#pragma unroll
        for (int e = 0; e < kPack; ++e) pack.at[e] = column[i + e];
        mailbox[i / kPack][own] = pack;
      }
      sync_block();
      load_packs<kThreads>(column, mailbox[0][source].at);
    }
  }

  JAXLINALG_INLINE void store(Scale<R> scale, bool failed) {
    // A sweep reverses the line. With an odd number of columns, the one at an end is not real.
    const auto is_real = [&](int place) {
      return place < 2 * groups_ && (odd_sweeps_ ? 2 * groups_ - 1 - place : place) < cols_;
    };
    const auto measure = [&](Column& column, int place) {
      if constexpr (kVectors) {
        const T unit = normalizer(lanes_broadcast<kLanes>(column[kRows], 0), square(column, kRows));
#pragma unroll
        for (T& entry : column) entry = entry * unit;
      }
      const R norm = std::sqrt(square(column, 0));
      if (lane() == 0) chunk_.slot().norms[place] = is_real(place) ? norm : -1;
    };
    measure(x_, 2 * group());
    measure(y_, 2 * group() + 1);
    Team::sync();
    if (Team::index() >= chunk_.count) return;
#pragma unroll 4
    for (int place = 0; place < 2 * groups_; ++place)
      failed |= chunk_.slot().norms[place] * scale.inverse() > Limits<R>::kLargest;
    chunk_.report(p_.info, failed);
    if (is_real(2 * group())) store_column(x_, 2 * group(), scale, failed);
    if (is_real(2 * group() + 1)) store_column(y_, 2 * group() + 1, scale, failed);
  }

  JAXLINALG_INLINE void store_column(const Column& column, int place, Scale<R> scale,
                                     bool failed) const {
    const R* const norms = chunk_.slot().norms;
    int col = 0;
#pragma unroll 4
    for (int other = 0; other < 2 * groups_; ++other)
      col += norms[other] > norms[place] || (norms[other] == norms[place] && other < place);
    if (lane() == 0)
      p_.values[matrix_ * cols_ + col] =
          failed ? not_a_number<R>() : norms[place] * scale.inverse();
    if constexpr (kVectors) {
      T* const v = p_.v + matrix_ * cols_ * cols_ + col;
      T* const w = p_.w + matrix_ * rows_ * cols_ + col;
#pragma unroll
      for (int i = 0; i < kRows; ++i) {
        // Standing still may have turned a zero's sign, and adding zero settles that.
        if (row(i) < cols_) v[row(i) * cols_] = column[kRows + i] + T{};
        if (p_.w && row(i) < rows_)
          w[row(i) * cols_] = select(failed, not_a_number<T>(), column[i] + T{});
      }
    }
  }

  const RightVectors<T>& p_;
  const Chunk chunk_;
  const std::int64_t matrix_;
  const int rows_, cols_, groups_;
  Column x_, y_;
  R negligible_;
  bool odd_sweeps_ = false;
};

template <class Solver, class T>
__global__ void __launch_bounds__(Solver::Team::kBlockThreads, 512 / Solver::Team::kBlockThreads)
    rotate_columns(RightVectors<T> problem) {
  await_earlier_kernels();
  Solver(problem).run();
}

template <class T, int kSize, int kLanes>
struct JacobiRightVectors {
  static constexpr int kMostRows = kSize;

  JacobiRightVectors(std::int64_t /*batch*/, int /*n*/, bool /*vectors*/, BumpAllocator&) {}

  void run(const RightVectors<T>& p, Stream stream) const {
    p.v ? start<Jacobi<T, kSize, kLanes, true>>(p, stream)
        : start<Jacobi<T, kSize, kLanes, false>>(p, stream);
  }

 private:
  template <class Solver>
  static void start(const RightVectors<T>& p, Stream stream) {
    const Grid grid = Solver::Chunk::grid(p.batch, Start::kEarly);
    launch<rotate_columns<Solver, T>>(grid, stream, p);
  }
};

}  // namespace jaxlinalg::cuda::svd
