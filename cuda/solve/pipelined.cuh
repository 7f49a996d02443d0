// Substitution in a few vectors, by a block for every 64 entries of each.
//
// A block streams its rows of the triangle past the entries that earlier blocks publish, solves
// its diagonal tile, and publishes its own. So the chain of unknowns runs beside the streaming.
// Blocks take tickets and wait only for earlier ones, so they need not all run at once.
#pragma once

#include "cuda/common/all_reduce.cuh"
#include "cuda/common/clear.cuh"
#include "cuda/common/team.cuh"
#include "cuda/solve/blocked.cuh"

namespace jaxlinalg::cuda::solve {

template <class T>
struct PipelinedSystem : System<T> {
  static constexpr int kMostVectors = 4, kTile = 2 * kWarp, kWarps = 8;
  // For each vector a row, zero at first: a ticket counter, then each tile's entries. The two
  // substitutions of a Cholesky solve are the two rounds.
  using Mail = AllReduce<T, kTile>;
  Matrices<std::uint64_t> slots;
};

// Turns count the entries in the order in which they are found.
template <class T>
class PipelinedSolver {
  using Task = PipelinedSystem<T>;
  static constexpr int kTile = Task::kTile, kWarps = Task::kWarps, kLines = kTile / kWarps;
  using Share = T[kLines][2];  // of a tile: a warp has some stored rows, and a lane two columns

 public:
  struct Shared {
    T diagonal[kTile][kTile + 1], inverses[kTile];
    T known[2][kTile], sums[kWarps][kTile];
    int ticket;
  };

  JAXLINALG_INLINE static Shared& shared() { return *reinterpret_cast<Shared*>(shared_memory()); }

  JAXLINALG_INLINE PipelinedSolver(const Task& s, int ticket) : s_(s), warp_(warp_index()) {
    const int systems = static_cast<int>(s.batch * s.vectors), tiles = ceil_div(s.n, kTile);
    matrix_ = ticket % systems / s.vectors;
    vector_ = ticket % systems % s.vectors;
    tile_ = ticket / systems % tiles;
    round_ = ticket / systems / tiles;
    forward_ = s.forward && round_ == 0;
  }

  JAXLINALG_INLINE void run() const { forward_ != s_.upper ? run<true>() : run<false>(); }

 private:
  JAXLINALG_INLINE static int lane() { return threadIdx.x % kWarp; }
  JAXLINALG_INLINE int index(int turn) const { return forward_ ? turn : s_.n - 1 - turn; }
  JAXLINALG_INLINE typename Task::Mail mail() const { return {&s_.slots(matrix_, vector_, 1)}; }

  // With kAlongRows, the coefficients of an unknown lie in a stored row.
  template <bool kAlongRows>
  JAXLINALG_INLINE void load(Share& share, int other) const {
    const int top = (kAlongRows ? tile_ : other) * kTile + warp_ * kLines;
    const int left = (kAlongRows ? other : tile_) * kTile + lane();
    const T* const corner = &s_.a(matrix_, index(top), index(left));
    const int step = forward_ ? 1 : -1, stride = step * static_cast<int>(s_.a.stride);
#pragma unroll
    for (int i = 0; i < 2 * kLines; ++i) {
      const int row = top + i / 2, col = left + i % 2 * kWarp;
      const int own = kAlongRows ? row : col, known = kAlongRows ? col : row;
      T entry{};
      if (known <= own && own < s_.n) entry = corner[i / 2 * stride + i % 2 * kWarp * step];
      share[i / 2][i % 2] = select(forward_ == s_.conjugates(), conj(entry), entry);
    }
  }

  template <bool kAlongRows>
  JAXLINALG_INLINE void run() const {
    Share share, next;
    load<kAlongRows>(share, tile_);
    if (tile_ > 0) load<kAlongRows>(next, 0);
#pragma unroll
    for (int i = 0; i < 2 * kLines; ++i) {
      const int row = warp_ * kLines + i / 2, col = lane() + i % 2 * kWarp;
      shared().diagonal[kAlongRows ? row : col][kAlongRows ? col : row] = share[i / 2][i % 2];
    }
    sync_block();
    T y[2] = {};
#pragma unroll
    for (int h = 0; h < 2 && warp_ == 0; ++h) {
      const int own = lane() + h * kWarp;
      shared().inverses[own] = invert_pivot(shared().diagonal[own][own], s_.unit_diagonal);
      if (tile_ * kTile + own < s_.n) y[h] = given(index(tile_ * kTile + own));
    }

    T sums[kAlongRows ? kLines : 2] = {};
#pragma unroll 1
    for (int other = 0; other < tile_; ++other) {
#pragma unroll
      for (int i = 0; i < 2 * kLines; ++i) share[i / 2][i % 2] = next[i / 2][i % 2];
      if (other + 1 < tile_) load<kAlongRows>(next, other + 1);
      // Few threads look, since every later block does so at the same lines.
      T* const known = shared().known[other % 2];
      if (threadIdx.x < kTile) known[threadIdx.x] = mail().receive(other, round_, threadIdx.x);
      sync_block();
      if constexpr (kAlongRows) {
        const T first = known[lane()], second = known[lane() + kWarp];
#pragma unroll
        for (int i = 0; i < kLines; ++i)
          sums[i] = sums[i] + fma(share[i][1], second, share[i][0] * first);
      } else {
        T parts[2] = {};
#pragma unroll
        for (int i = 0; i < 2 * kLines; ++i)
          parts[i % 2] = fma(share[i / 2][i % 2], known[warp_ * kLines + i / 2], parts[i % 2]);
        sums[0] = sums[0] + parts[0];
        sums[1] = sums[1] + parts[1];
      }
    }
    constexpr int kAlike = kWarp / kLines;
    if constexpr (kAlongRows) {
      shared().sums[lane() % kAlike][warp_ * kLines + lane() / kAlike] =
          lanes_scatter_sums<kAlike>(sums);
    } else {
      shared().sums[warp_][lane()] = sums[0];
      shared().sums[warp_][lane() + kWarp] = sums[1];
    }
    sync_block();
    if (warp_ > 0) return;
#pragma unroll
    for (int i = 0; i < 2 * (kAlongRows ? kAlike : kWarps); ++i)
      y[i % 2] = y[i % 2] - shared().sums[i / 2][lane() + i % 2 * kWarp];
    substitute(y);
  }

  JAXLINALG_INLINE T given(int i) const {
    if (round_ > 0) return mail().receive(i / kTile, 0, i % kTile);
    return s_.b_at(matrix_, vector_, i) * SubstitutionRange<Real<T>>::kGain;
  }

  // Every lane finds four unknowns for itself, for one round of shuffles.
  JAXLINALG_INLINE void substitute(T (&y)[2]) const {
    constexpr int kTogether = 4;
    const auto& diagonal = shared().diagonal;
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      T own{};
#pragma unroll
      for (int first = h * kWarp; first < (h + 1) * kWarp; first += kTogether) {
        T x[kTogether];
#pragma unroll
        for (int i = 0; i < kTogether; ++i) x[i] = shuffle(y[h], (first + i) % kWarp, kWarp);
#pragma unroll
        for (int i = 0; i < kTogether; ++i) {
          x[i] = x[i] * shared().inverses[first + i];
#pragma unroll
          for (int j = i + 1; j < kTogether; ++j)
            x[j] = fma(-diagonal[first + j][first + i], x[i], x[j]);
#pragma unroll
          for (int later = h; later < 2; ++later)
            y[later] = fma(-diagonal[lane() + later * kWarp][first + i], x[i], y[later]);
          own = select(lane() == (first + i) % kWarp, x[i], own);
        }
      }
      const int place = lane() + h * kWarp, turn = tile_ * kTile + place;
      mail().send(tile_, round_, place, own);
      if (turn < s_.n && !(forward_ && s_.backward))
        s_.x_at(matrix_, vector_, index(turn)) = own * (1 / SubstitutionRange<Real<T>>::kGain);
    }
  }

  const Task& s_;
  const int warp_;
  int matrix_, vector_, tile_, round_;
  bool forward_;
};

template <class T>
__global__ void __launch_bounds__(PipelinedSystem<T>::kWarps* kWarp, sizeof(T) == 16 ? 1 : 2)
    solve_in_pipeline(PipelinedSystem<T> s) {
  await_earlier_kernels();
  using Solver = PipelinedSolver<T>;
  const auto take = [&] { return atomic_increment(reinterpret_cast<int*>(s.slots.data)); };
  Solver(s, block_broadcast(Solver::shared().ticket, take)).run();
}

template <class T>
class PipelinedSolve {
  using Pipelined = PipelinedSystem<T>;

 public:
  static bool suits(const TriangularSolve& p) { return p.vectors <= Pipelined::kMostVectors; }

  PipelinedSolve(const TriangularSolve& problem, void* workspace)
      : p_(problem), tiles_(ceil_div(p_.n, Pipelined::kTile)), allocator_(workspace, p_.batch) {
    if (suits(p_))
      slots_ = allocator_.take<std::uint64_t>(p_.vectors, 1 + Pipelined::Mail::words(tiles_));
  }

  std::size_t workspace_per_matrix() const { return allocator_.bytes_per_matrix(); }

  void run(const TriangularSolve::Buffers& buffers, Stream stream) const {
    const auto s = System<T>::of({p_, buffers});
    clear(p_.batch, slots_, stream);
    launch<solve_in_pipeline<T>>(
        {(s.forward + s.backward) * tiles_ * s.batch * s.vectors, Pipelined::kWarps * kWarp,
         sizeof(typename PipelinedSolver<T>::Shared), Start::kEarly},
        stream, Pipelined{s, slots_});
    mend(s, stream);
  }

 private:
  const TriangularSolve p_;
  const std::int64_t tiles_;
  BumpAllocator allocator_;
  Matrices<std::uint64_t> slots_;
};

template <class T>
constexpr Route<TriangularSolve> pipelined_solve_route() {
  return planned_route<TriangularSolve, PipelinedSolve<T>>("pipelined")
      .when([](const TriangularSolve& p, const Device&) { return PipelinedSolve<T>::suits(p); });
}

}  // namespace jaxlinalg::cuda::solve
