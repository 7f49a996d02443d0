// Reduces the leading columns of a Hermitian matrix whose triangle stays on chip.
//
// One pass over the triangle applies the last reflector and multiplies by the next column's raw
// tail t, which needs no norm. In a cluster each block then sums a slice of that product, and sends
// it to all. Every block finds the reflector and the next tail for itself.
#pragma once

#include "cuda/common/cluster.cuh"
#include "cuda/eigh/remainder.cuh"
#include "cuda/eigh/resident_triangle.cuh"
#include "cuda/householder/reflection.cuh"

namespace jaxlinalg::cuda::eigh {

template <class T>
struct ResidentReduction : Remainder<T> {
  int blocks;  // for each matrix
  TilePartition partition;
  int slice;  // the packs of the product that a block sums
  unsigned inverse_slice = ceil_div(1u << 20, slice);

  JAXLINALG_INLINE int slice_of(unsigned pack) const { return pack * inverse_slice >> 20; }
};

template <class T, int kWarps, int kHeld>
class ResidentReducer {
  using R = Real<T>;
  using Triangle = ResidentTriangle<T, kWarps, kHeld>;
  static constexpr int kPack = Pack<T>::kSize, kThreads = kWarps * kWarp;

  struct alignas(16) Head {
    ClusterMbarrier parts, totals;
    Vector<R, 2> sums[kWarps];      // of t^H t and t^H A t
    R quadratics[kLargestCluster];  // each block's part of the latter
    T alpha[2];                     // the entry above the tail, for even and for odd columns
  };

  // The vectors after the head. A cluster's parts come last, for even and for odd columns: a slice
  // from each block, then one of the pivot's column.
  enum { kV, kW, kTail, kProduct, kColumn, kParts };

  __host__ __device__ static constexpr int packs(TilePartition partition) {
    return partition.side * (Triangle::kTile / kPack);
  }

  __host__ __device__ static constexpr int vector_packs(TilePartition partition, int blocks) {
    return kParts * packs(partition) +
           (blocks > 1 ? 2 * (blocks + 1) * ceil_div(packs(partition), blocks) : 0);
  }

 public:
  // Zero if a block would have none.
  static constexpr int slice(TilePartition partition, int blocks) {
    const int each = ceil_div(packs(partition), blocks);
    return (blocks - 1) * each < packs(partition) ? each : 0;
  }

  static constexpr std::size_t shared_bytes(TilePartition partition, int blocks) {
    return sizeof(Head) + vector_packs(partition, blocks) * sizeof(Pack<T>) +
           Triangle::shared_bytes(partition);
  }

  JAXLINALG_INLINE explicit ResidentReducer(const ResidentReduction<T>& p)
      : p_(p),
        matrix_(blockIdx.x / p.blocks),
        block_(blockIdx.x % p.blocks),
        triangle_(p.partition, block_, vector(0) + vector_packs(p.partition, p.blocks)) {}

  JAXLINALG_INLINE void run() {
    triangle_.load(&entry(0, 0), stride());
    for (int i = threadIdx.x; i < packs() * kPack; i += kThreads) {
      entries(kV)[i] = entries(kW)[i] = T{};
      entries(kTail)[i] = select(i > 1, entry(i, 0), T{});
      if (i == 1) head().alpha[0] = entry(1, 0);
      if (i == 0 && block_ == 0) p_.diagonal(matrix_, 0, 0) = real(entry(0, 0));
    }
    if (threadIdx.x < kLargestCluster) head().quadratics[threadIdx.x] = 0;
    if (p_.blocks > 1 && threadIdx.x == 0) {
      head().parts.init();
      head().totals.init();
    }
    sync_cluster_or_block(p_.blocks);
#pragma unroll 1
    for (int k = 0;; ++k) {
      triangle_.update_and_multiply(entries(kV), entries(kW), entries(kTail), k + 1,
                                    entries(kColumn));
      if (k == p_.steps) break;
      sync_block();
      share_product(k);
      sync_block();
      const Vector<R, 2> sums = block_sums();
      if (p_.blocks > 1) share_totals(k, sums.at[1]);
      const householder::Reflection<T> h(head().alpha[k % 2], sums.at[0]);
      const R diagonal = reflect(k, h, p_.blocks > 1 ? await_totals(k) : sums.at[1]);
      sync_block();
      store_reflector(k, h, diagonal);
    }
    triangle_.store(&entry(0, 0), stride(), p_.steps);
    sync_cluster_or_block(p_.blocks);
  }

 private:
  JAXLINALG_INLINE static Head& head() { return *reinterpret_cast<Head*>(shared_memory()); }
  JAXLINALG_INLINE int packs() const { return packs(p_.partition); }
  JAXLINALG_INLINE Pack<T>* vector(int which) const {
    return reinterpret_cast<Pack<T>*>(&head() + 1) + which * packs();
  }
  JAXLINALG_INLINE T* entries(int which) const { return reinterpret_cast<T*>(vector(which)); }
  JAXLINALG_INLINE int stride() const { return static_cast<int>(p_.a.stride); }
  JAXLINALG_INLINE T& entry(int i, int j) const { return (&p_.a(matrix_, 0, 0))[i * stride() + j]; }

  template <class Visit>
  JAXLINALG_INLINE static void for_each(int count, Visit visit) {
#pragma unroll 1
    for (int i = threadIdx.x; i < count; i += kThreads) visit(i);
  }

  JAXLINALG_INLINE int own_packs() const { return smaller(p_.slice, packs() - block_ * p_.slice); }
  JAXLINALG_INLINE Pack<T>* parts(int k) const {
    return vector(kParts) + k % 2 * (p_.blocks + 1) * p_.slice;
  }

  // Sends the block's part of the product, and of the pivot's column, to the slices' owners. The
  // scalars are summed while those travel.
  JAXLINALG_INLINE void share_product(int k) const {
    const int pivot = k + 1;
    if (p_.blocks > 1 && threadIdx.x == kThreads - 1) {
      head().parts.expect_tx(16 * (p_.blocks + 1) * own_packs());
      head().totals.expect_tx(16 * 2 * packs() + p_.blocks * sizeof(R));
    }
    R square = 0, quadratic = 0;
    for_each(packs(), [&](int i) {
      const Pack<T> t = vector(kTail)[i], a_t = triangle_.product(i * kPack);
      if (p_.blocks > 1) {
        const int owner = p_.slice_of(i);
        Pack<T>* const place = parts(k) + (i - owner * p_.slice);
        head().parts.store_async(a_t, place + block_ * p_.slice, owner);
        if (triangle_.holds(i * kPack, pivot))
          head().parts.store_async(vector(kColumn)[i], place + p_.blocks * p_.slice, owner);
      } else {
        vector(kProduct)[i] = a_t;
      }
#pragma unroll
      for (int e = 0; e < kPack; ++e) {
        square = add_square(square, t.at[e]);
        quadratic += real(conj(t.at[e]) * a_t.at[e]);
      }
    });
    const Vector<R, 2> both{lanes_sum<kWarp>(square), lanes_sum<kWarp>(quadratic)};
    if (threadIdx.x % kWarp == 0) head().sums[threadIdx.x / kWarp] = both;
  }

  JAXLINALG_INLINE static Vector<R, 2> block_sums() {
    R squares[kWarps], quadratics[kWarps];
#pragma unroll
    for (int warp = 0; warp < kWarps; ++warp) {
      const Vector<R, 2> both = head().sums[warp];
      squares[warp] = both.at[0];
      quadratics[warp] = both.at[1];
    }
    return {pairwise_sum(squares), pairwise_sum(quadratics)};
  }

  // Every block has a slice, and so sends nothing until all have sent their parts. They are then
  // done with the last totals.
  JAXLINALG_INLINE void share_totals(int k, R quadratic) const {
    const int first = block_ * p_.slice, own = own_packs();
    head().parts.wait(k);
    for_each(p_.slice * p_.blocks, [&](int i) {
      const int block = p_.slice_of(i), place = i - block * p_.slice;
      if (place >= own) return;
      const Pack<T> column = parts(k)[p_.blocks * p_.slice + place];
      const Pack<T> total = sum_packs(parts(k)[place].at, p_.slice * kPack, p_.blocks);
      head().totals.store_async(column, vector(kColumn) + first + place, block);
      head().totals.store_async(total, vector(kProduct) + first + place, block);
    });
    if (const int block = kThreads - 1 - threadIdx.x; block < p_.blocks)
      head().totals.store_async(quadratic, &head().quadratics[block_], block);
  }

  // Gives t^H A t.
  JAXLINALG_INLINE static R await_totals(int k) {
    head().totals.wait(k);
    R quadratics[kLargestCluster];
    load_packs(quadratics, head().quadratics);
    return pairwise_sum(quadratics);
  }

  // Makes v, w and the next tail. Gives the pivot's diagonal entry.
  JAXLINALG_INLINE R reflect(int k, const householder::Reflection<T>& h, R t_a_t) const {
    const int pivot = k + 1;
    const R e_a_e = real(entries(kColumn)[pivot]);
    const householder::ReflectedUpdate<T> update(h, e_a_e, entries(kProduct)[pivot], t_a_t);
    for_each(packs(), [&](int i) {
      const Pack<T> t = vector(kTail)[i], a_t = vector(kProduct)[i], a_e = vector(kColumn)[i];
      Pack<T> v, w, tail;
#pragma unroll
      for (int e = 0; e < kPack; ++e) {
        const int below = i * kPack + e - pivot;
        const auto found = update.entries(below, t.at[e], a_t.at[e], a_e.at[e]);
        v.at[e] = found.v;
        w.at[e] = found.w;
        tail.at[e] = select(below > 1, found.next, T{});
        if (below == 1) head().alpha[pivot % 2] = found.next;
      }
      vector(kV)[i] = crossed<T>(v);
      vector(kW)[i] = crossed<T>(w);
      vector(kTail)[i] = tail;
    });
    return real(update.entries(0, T{}, T{}, from_real<T>(e_a_e)).next);
  }

  // The last warps have the fewest tiles.
  JAXLINALG_INLINE void store_reflector(int k, const householder::Reflection<T>& h,
                                        R diagonal) const {
    if (block_ == p_.blocks - 1 && threadIdx.x == kThreads - 1) {
      p_.tau(matrix_, 0, k) = h.tau;
      p_.off_diagonal(matrix_, 0, k) = h.beta;
      p_.diagonal(matrix_, 0, k + 1) = diagonal;
    }
    const int end = smaller((block_ + 1) * p_.slice * kPack, p_.size);
#pragma unroll 1
    for (int i = end - kThreads + threadIdx.x; i >= larger(block_ * p_.slice * kPack, k + 2);
         i -= kThreads) {
      entry(i, k) = entries(kV)[crossed_place<T>(i)];
    }
    sync_warp();  // Or the compiler would guard each later shuffle against a divided warp.
  }

  const ResidentReduction<T>& p_;
  const std::int64_t matrix_;
  const int block_;
  Triangle triangle_;
};

template <class T, int kWarps, int kHeld>
__global__ void __launch_bounds__(kWarps* kWarp, 1) reduce_resident(ResidentReduction<T> p) {
  await_earlier_kernels();
  ResidentReducer<T, kWarps, kHeld>(p).run();
}

// The size of cluster that takes a batch soonest, by the card's model.
template <class T, int kWarps, int kHeld>
struct ResidentArrangement {
  using Reducer = ResidentReducer<T, kWarps, kHeld>;

  int blocks = 0;
  TilePartition partition;
  std::int64_t cycles = std::numeric_limits<std::int64_t>::max();  // for a column, if it fits

  ResidentArrangement(std::int64_t batch, int size, const Device& device) {
    const auto& model = device.tuning->eigh.resident;
    const int tile = sizeof(T) == 4    ? model.float32_tile
                     : sizeof(T) == 16 ? model.complex128_tile
                     : RealScalar<T>   ? model.float64_tile
                                       : model.complex64_tile;
    TilePartition tried{ceil_div(size, kResidentTile<T>)};
    for (int count = 1; count <= device.largest_cluster; ++count) {
      tried.each = ceil_div(tried.count(), count * kWarps);
      if (Reducer::shared_bytes(tried, count) > device.shared_bytes ||
          Reducer::slice(tried, count) == 0)
        continue;
      const int column = tried.each * tile +
                         (count > 1 ? model.in_cluster + model.per_block * count : model.alone);
      const std::int64_t total = ceil_div(batch, device.clusters(count)) * column;
      if (total >= cycles) continue;
      blocks = count;
      partition = tried;
      cycles = total;
    }
  }

  // The steps must be whole tiles, and leave some.
  void reduce(std::int64_t batch, const Remainder<T>& rest, Stream stream) const {
    launch<reduce_resident<T, kWarps, kHeld>>(
        {batch * blocks, kWarps * kWarp, Reducer::shared_bytes(partition, blocks), Start::kEarly,
         blocks},
        stream, ResidentReduction<T>{rest, blocks, partition, Reducer::slice(partition, blocks)});
  }
};

}  // namespace jaxlinalg::cuda::eigh
