// Householder reduction of a square matrix to a real upper bidiagonal one (Golub and Kahan).
//
// The blocks that share a matrix take its rows in turn, and keep as many as fit in shared memory.
// One pass over them applies a step's two reflectors, and multiplies by the next raw column, which
// needs no norm. So a step costs one sum over the blocks: each adds up a slice, between two
// barriers.
#pragma once

#include "cuda/common/lanes.cuh"
#include "cuda/householder/reflection.cuh"
#include "cuda/svd/remainder.cuh"

namespace jaxlinalg::cuda::svd {

constexpr int kMostReducingThreads = 512;

template <class T>
struct Bidiagonalization : Remainder<T> {
  // A row's entries of the left reflector, of tau A v for the right one, and of the next column.
  struct alignas(16) RowScalars {
    T u, x, next;
  };

  // The vectors that blocks hand each other, before the rows of partial sums.
  enum Line { kPivotRow, kWeights, kTail, kPartials };

  Matrices<int> arrivals;
  Matrices<T> lines;          // one row
  Matrices<Real<T>> squares;  // of each block's part of the column's tail
  Matrices<T> head;           // the pivot row's entry before its tail
  Matrices<RowScalars> scalars;

  int blocks = 1;  // for each matrix
  int earlier_arrivals = 0;
  bool stages = false;  // whether shared memory has the row scalars and the vectors in use
  int cached_rows = 0;

  __host__ __device__ int width() const { return round_up(this->size, Pack<T>::kSize); }
  __host__ __device__ int block_rows() const { return ceil_div(this->size, blocks); }

  // A block's rows of partial sums hold at most this many entries.
  __host__ __device__ int partial_entries(int threads) const {
    return larger(width(), threads * Pack<T>::kSize);
  }
};

template <class T>
class Bidiagonalizer {
  using R = Real<T>;
  using Problem = Bidiagonalization<T>;
  using RowScalars = typename Problem::RowScalars;
  static constexpr int kPack = Pack<T>::kSize, kMostWarps = kMostReducingThreads / kWarp;

 public:
  // If staged, the row scalars and the lines follow: a lone block's all, and otherwise no partial
  // sums. Then come the cached rows.
  struct alignas(16) Shared {
    T parts[kMostReducingThreads];
    T crosses[kMostWarps], head;
    R squares[kMostWarps], tail_squares[kMostWarps];
  };

  __host__ __device__ static std::size_t staged_bytes(const Problem& p, int threads) {
    const int entries =
        Problem::kPartials * p.width() + (p.blocks == 1 ? p.partial_entries(threads) : 0);
    return p.block_rows() * sizeof(RowScalars) + entries * sizeof(T);
  }

  JAXLINALG_INLINE Bidiagonalizer(const Problem& p, std::int64_t matrix)
      : p_(p),
        matrix_(matrix),
        block_(blockIdx.x % p.blocks),
        rows_(ceil_div(p.size - block_, p.blocks)),
        uncached_(larger(0, rows_ - p.cached_rows)),
        width_(p.width()),
        arrivals_(p.earlier_arrivals) {
    char* const staged = shared_memory() + sizeof(Shared);
    T* const in_memory = &p.lines(matrix, 0, 0);
    scalars_ = p.stages ? reinterpret_cast<RowScalars*>(staged)
                        : &p.scalars(matrix, 0, block_ * p.block_rows());
    own_lines_ = p.stages ? reinterpret_cast<T*>(scalars_ + p.block_rows()) : in_memory;
    lines_ = p.blocks == 1 ? own_lines_ : in_memory;
    cache_ = reinterpret_cast<T*>(staged + (p.stages ? staged_bytes(p, blockDim.x) : 0));
  }

  JAXLINALG_INLINE void run() {
    for_cached_packs(0, [](T* cached, const T* stored) {
      copy_async(reinterpret_cast<Pack<T>*>(cached), reinterpret_cast<const Pack<T>*>(stored));
    });
    wait_for_copies();
    sync_block();
    R square = 0;
    for (int l = threadIdx.x; l < rows_; l += blockDim.x)
      square = set_scalars(l, 0, {{}, {}, row(l)[0]}, square);
    note_square(square);
    update_rows<false>(0, {});
#pragma unroll 1
    for (int k = 0; k < p_.steps; ++k) {
      sync_blocks();
      const T to_u = reflect_column(k);
      if (k + 1 == p_.size) break;
      sync_blocks();
      update_rows<true>(k + 1, reflect_row(k, to_u));
    }
    sync_block();
    for_cached_packs(p_.steps,
                     [](const T* cached, T* stored) { store_pack(stored, load_pack(cached)); });
    sync_block();
  }

 private:
  JAXLINALG_INLINE static Shared& shared() { return *reinterpret_cast<Shared*>(shared_memory()); }
  JAXLINALG_INLINE static int lane() { return threadIdx.x % kWarp; }
  JAXLINALG_INLINE static int warp() { return threadIdx.x / kWarp; }
  JAXLINALG_INLINE static int warps() { return blockDim.x / kWarp; }
  JAXLINALG_INLINE T* line(int which) const { return lines_ + which * width_; }
  JAXLINALG_INLINE T& head() const {
    return p_.blocks == 1 ? shared().head : p_.head(matrix_, 0, 0);
  }
  JAXLINALG_INLINE T* own_line(int which) const { return own_lines_ + which * width_; }

  // Of the block's own row l, and the first of those that is row k or later.
  JAXLINALG_INLINE int index(int l) const { return l * p_.blocks + block_; }
  JAXLINALG_INLINE int first_from(int k) const {
    return small_quotient(k - block_ + p_.blocks - 1, p_.blocks);
  }

  // The last rows live longest, so they are the cached ones.
  JAXLINALG_INLINE T* row(int l) const {
    return l < uncached_ ? &p_.a(matrix_, index(l), 0) : cache_ + (l - uncached_) * width_;
  }

  // From row and column `corner` on.
  template <class Visit>
  JAXLINALG_INLINE void for_cached_packs(int corner, Visit visit) const {
#pragma unroll 1
    for (int l = larger(uncached_, first_from(corner)) + warp(); l < rows_; l += warps()) {
#pragma unroll 4
      for (int j = corner + lane() * kPack; j < width_; j += kWarp * kPack)
        visit(cache_ + (l - uncached_) * width_ + j, &p_.a(matrix_, index(l), j));
    }
  }

  JAXLINALG_INLINE void sync_blocks() {
    sync_block();
    if (p_.blocks == 1) return;
    arrivals_ += p_.blocks;
    if (threadIdx.x == 0) {
      int* const counter = &p_.arrivals(matrix_, 0, 0);
      increment_release(counter);
      while (load_acquire(counter) < arrivals_) spin_pause();
    }
    sync_block();
  }

  // The sum of `count` values, in every lane.
  template <class V>
  JAXLINALG_INLINE static V total(const V* values, int count) {
    V sum{};
#pragma unroll 5
    for (int i = lane(); i < count; i += kWarp) sum = sum + values[i];
    return lanes_sum<kWarp>(sum);
  }

  // For column k, whose tail the pivot row is no part of. Returns `square` with the row's added.
  JAXLINALG_INLINE R set_scalars(int l, int k, RowScalars scalars, R square) const {
    scalars.next = select(index(l) > k, scalars.next, T{});
    scalars_[l] = scalars;
    return add_square(square, scalars.next);
  }

  // Ends with a barrier.
  JAXLINALG_INLINE void note_square(R square) const {
    square = lanes_sum<kWarp>(square);
    if (lane() == 0) shared().squares[warp()] = square;
    sync_block();
    if (p_.blocks == 1 || warp() != warps() - 1) return;
    square = total(shared().squares, warps());
    if (lane() == 0) p_.squares(matrix_, 0, block_) = square;
  }

  // Threads take `across` items side by side, and what is left over splits the depth `ways` ways.
  struct Split {
    int across, ways, way, item;

    JAXLINALG_INLINE explicit Split(int items)
        : across(smaller<int>(items, blockDim.x)),
          ways(small_quotient(blockDim.x, across)),
          way(small_quotient(threadIdx.x, across)),
          item(threadIdx.x - way * across) {}
  };

  JAXLINALG_INLINE static int first_live(int k) { return k / kPack * kPack; }

  // Applies step k - 1 to the rows from k on. Leaves row k, and partial sums of tail^H A.
  template <bool kUpdates>
  JAXLINALG_INLINE void update_rows(int k, T to_v) const {
    constexpr int kTogether = 4;
    const int left = first_live(k), live = width_ - left, first = first_from(k);
    const Split split(live / kPack);
    if (split.way >= split.ways) return;
#pragma unroll 1
    for (int j = left + split.item * kPack; j < width_; j += split.across * kPack) {
      Pack<T> weights{}, v_adjoint{}, sums{};
      if constexpr (kUpdates) {
        weights = load_pack(own_line(Problem::kWeights) + j);
        v_adjoint = load_pack(own_line(Problem::kTail) + j);
#pragma unroll
        for (int e = 0; e < kPack; ++e)
          v_adjoint.at[e] = select(j + e == k, from_real<T>(1), conj(to_v) * v_adjoint.at[e]);
      }
#pragma unroll 1
      for (int top = first + split.way; top < rows_; top += kTogether * split.ways) {
        Pack<T> entries[kTogether];
        T* places[kTogether];
#pragma unroll
        for (int i = 0; i < kTogether; ++i) {
          places[i] = row(top + i * split.ways) + j;
          if (top + i * split.ways < rows_) entries[i] = load_pack(places[i]);
        }
#pragma unroll
        for (int i = 0; i < kTogether; ++i) {
          if (top + i * split.ways >= rows_) break;
          const RowScalars scalars = scalars_[top + i * split.ways];
#pragma unroll
          for (int e = 0; e < kPack; ++e) {
            T& entry = entries[i].at[e];
            if (kUpdates)
              entry = fma(-scalars.x, v_adjoint.at[e], fma(-scalars.u, weights.at[e], entry));
            sums.at[e] = fma(conj(scalars.next), entry, sums.at[e]);
          }
          if (kUpdates) store_pack(places[i], entries[i]);
        }
        if (index(top) == k) store_pack(line(Problem::kPivotRow) + j, entries[0]);
      }
      store_pack(line(Problem::kPartials) + (block_ * split.ways + split.way) * live + (j - left),
                 sums);
    }
  }

  // Finds the left reflector u = e + s tail, and returns s. For its slice of the columns, the block
  // leaves the weights by which u is subtracted, and the pivot row that results.
  JAXLINALG_INLINE T reflect_column(int k) const {
    const int left = first_live(k), live = width_ - left;
    const int partials = p_.blocks * Split(live / kPack).ways;
    const int slice = round_up(ceil_div(live, p_.blocks), 8), begin = left + block_ * slice;
    const int end = smaller(begin + slice, width_);
    const Split split(slice);
    const auto partial_sum = [&](int j) {
      T sum{};
#pragma unroll 4
      for (int i = split.way; j < end && split.way < split.ways && i < partials; i += split.ways)
        sum = sum + line(Problem::kPartials)[i * live + (j - left)];
      return sum;
    };
    // All loads of the first turn are under way at once.
    const T alpha = line(Problem::kPivotRow)[k];
    T sum = shared().parts[threadIdx.x] = partial_sum(begin + split.item);
    const householder::Reflection<T> h(alpha, p_.blocks == 1
                                                  ? total(shared().squares, warps())
                                                  : total(&p_.squares(matrix_, 0, 0), p_.blocks));
    if (block_ == 0 && threadIdx.x == 0) p_.set_bidiagonal(matrix_, 1, k, h.beta);
    sync_block();
    if (split.way > 0) return h.to_vector;
#pragma unroll 4
    for (int way = 1; way < split.ways; ++way)
      sum = sum + shared().parts[way * split.across + split.item];
#pragma unroll 1
    for (int j = begin + split.item; j < end; sum = partial_sum(j += split.across)) {
      const T entry = line(Problem::kPivotRow)[j];
      const T weight = conj(h.tau) * fma(conj(h.to_vector), sum, entry);
      line(Problem::kWeights)[j] = select(j > k, weight, T{});
      line(Problem::kTail)[j] = select(j > k + 1, entry - weight, T{});
      if (j == k + 1) head() = entry - weight;
    }
    return h.to_vector;
  }

  // Finds the right reflector v = e + s conj(tail), and returns s. Leaves the rows' scalars.
  JAXLINALG_INLINE T reflect_row(int k, T to_u) const {
    const int left = first_live(k), pivot = k + 1;
    const T alpha = conj(head());
    R tail_square = 0;
    T cross{};
#pragma unroll 2
    for (int j = left + threadIdx.x; j < width_; j += blockDim.x) {
      const T weight = line(Problem::kWeights)[j], entry = line(Problem::kTail)[j];
      if (own_lines_ != lines_) {
        own_line(Problem::kWeights)[j] = weight;
        own_line(Problem::kTail)[j] = entry;
      }
      tail_square = add_square(tail_square, entry);
      cross = fma(weight, conj(entry), cross);
    }
    tail_square = lanes_sum<kWarp>(tail_square);
    cross = lanes_sum<kWarp>(cross);
    if (lane() == 0) shared().tail_squares[warp()] = tail_square, shared().crosses[warp()] = cross;
    sync_block();
    const T *const tail = own_line(Problem::kTail),
                   pivot_weight = own_line(Problem::kWeights)[pivot];
    const householder::Reflection<T> g(alpha, total(shared().tail_squares, warps()));
    const T weights_v = fma(g.to_vector, total(shared().crosses, warps()), pivot_weight);
    if (block_ == 0 && threadIdx.x == 0) {
      p_.tau(matrix_, 0, k) = g.tau;
      p_.set_bidiagonal(matrix_, 0, k, g.beta);
    }
    // Each block stores a part of the reflector, in the row that is now finished.
    for (int j = pivot + 1 + block_ * blockDim.x + threadIdx.x; j < p_.size;
         j += p_.blocks * blockDim.x)
      p_.a(matrix_, k, j) = g.to_vector * conj(tail[j]);

    // Eight lanes read a whole line of the cache. Fewer rows get more.
    const int first = first_from(pivot);
    int shift = 5;
    while (shift > 3 && rows_ - first > blockDim.x >> shift) --shift;
    const int lanes = 1 << shift, member = threadIdx.x & (lanes - 1);
    R square = 0;
#pragma unroll 1
    for (int top = first + (warp() << (5 - shift)); top < rows_; top += blockDim.x >> shift) {
      const int l = top + (lane() >> shift);
      const T* const entries = row(smaller(l, rows_ - 1));
      T sum = dot(entries, tail, first_live(pivot + 1) + member * kPack, lanes * kPack);
      for (int mask = 1; mask < lanes; mask *= 2) sum = sum + shuffle_xor(sum, mask);
      if (member != 0 || l >= rows_) continue;
      const T u = to_u * scalars_[l].next, entry = entries[pivot];
      const T x = g.tau * fma(-u, weights_v, fma(g.to_vector, sum, entry));
      square = set_scalars(l, pivot, {u, x, fma(-u, pivot_weight, entry) - x}, square);
    }
    note_square(square);
    return g.to_vector;
  }

  // A lane's part of the product of a row with the conjugate tail.
  JAXLINALG_INLINE T dot(const T* entries, const T* tail, int start, int step) const {
    Pack<T> sums{};
#pragma unroll 4
    for (int j = start; j < width_; j += step) {
      const Pack<T> a = load_pack(entries + j), t = load_pack(tail + j);
#pragma unroll
      for (int e = 0; e < kPack; ++e) sums.at[e] = fma(a.at[e], conj(t.at[e]), sums.at[e]);
    }
    T sum{};
#pragma unroll
    for (const T& part : sums.at) sum = sum + part;
    return sum;
  }

  const Problem& p_;
  const std::int64_t matrix_;
  const int block_, rows_, uncached_, width_;
  int arrivals_;
  RowScalars* scalars_;
  T *lines_, *own_lines_;  // those that all blocks see, and where this one reads the vectors in use
  T* cache_;
};

template <class T>
__global__ void __launch_bounds__(kMostReducingThreads) bidiagonalize(Bidiagonalization<T> p) {
  await_earlier_kernels();
#pragma unroll 1
  for (std::int64_t matrix = blockIdx.x / p.blocks; matrix < p.batch;
       matrix += gridDim.x / p.blocks)
    if (!p.skips(matrix)) Bidiagonalizer<T>(p, matrix).run();
}

}  // namespace jaxlinalg::cuda::svd
