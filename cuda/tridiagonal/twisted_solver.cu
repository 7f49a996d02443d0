#include "cuda/tridiagonal/twisted_solver.h"

#include "cuda/tridiagonal/bisection.cuh"
#include "cuda/tridiagonal/form_pencil.cuh"
#include "cuda/tridiagonal/sorting.cuh"
#include "cuda/tridiagonal/twisted_vector.cuh"

namespace jaxlinalg::cuda::tridiagonal {
namespace {

constexpr int kThreads = 128;

// The caller's eigenvalue, of the `each` that a block has.
struct Own {
  std::int64_t matrix;
  int place, index;  // Beyond n, `index` is that of the last one.
  bool present;

  JAXLINALG_INLINE Own(const TwistedTask& p, unsigned each, int within_block) {
    const unsigned blocks = ceil_div<unsigned>(p.n, each);
    matrix = blockIdx.x / blocks;
    place = blockIdx.x % blocks * each + within_block;
    present = place < p.n;
    index = smaller(place, p.n - 1);
  }

  template <class T>
  JAXLINALG_INLINE T* operator[](const Matrices<T>& array) const {
    return &array(matrix, 0, 0);
  }
};

__global__ void __launch_bounds__(kThreads) bisect_values(TwistedTask p) {
  await_earlier_kernels();
  const int lane = threadIdx.x % kWarp, each = p.values_per_warp;
  const Own own(p, kThreads / kWarp * each, threadIdx.x / kWarp * each + lane);
  const bool present = own.present && lane < each;
  const Pencil pencil(p, own.matrix);
  const Unreduced block = Unreduced::around(own.index, pencil.joints);
  constexpr double kGershgorin = 3.001;
  const double root = Bisection<double>(pencil, block, own.place,
                                        {-kGershgorin, kGershgorin, block.begin, block.end})
                          .find(0, present && block.size() > 1);
  if (!present) return;
  if (own.index == 0) *own[p.skewed] = 0;
  own[p.roots][own.index] = root;
  const double value = root * Scale<double>{own[p.exponents][own.index]}.inverse();
  own[p.values][own.index] = block.size() > 1 ? static_cast<float>(value) : own[p.d][own.index];
}

constexpr int kSortingLanes = Pack<float>::kSize;

__global__ void __launch_bounds__(kThreads) sort_values(TwistedTask p) {
  await_earlier_kernels();
  const Own own(p, kThreads / kSortingLanes, threadIdx.x / kSortingLanes);
  const float* const values = own[p.values];
  bool falls = false;
#pragma unroll 4
  for (int i = threadIdx.x + 1; i < p.n; i += kThreads) falls |= values[i] < values[i - 1];
  float largest = 0;
  const int column = block_any(falls)
                         ? sorted_place_by_packs<kSortingLanes>(values, own.index, 0, p.n, largest)
                         : own.index;
  if (!own.present || threadIdx.x % kSortingLanes != 0) return;
  own[p.sorted][column] = values[own.index];
  own[p.column_of][own.index] = column;
  own[p.row_of][column] = own.index;
}

__global__ void __launch_bounds__(kThreads, 4) twist_vectors(TwistedTask p) {
  await_earlier_kernels();
  const Own own(p, kThreads, threadIdx.x);
  const int row = own[p.row_of][own.index];
  const double root = own[p.roots][row];
  const Pencil pencil(p, own.matrix);
  if (!warp_any(own.present)) return;
  TwistedVector<double>(p, own.matrix, own.place, pencil, Unreduced::around(row, pencil.joints),
                        root)
      .write(own[p.vectors] + own.index, p.vectors.stride, own.present ? p.n : 0);
}

// Eigenvalues are close below this gap. Beyond it, the product of two vectors from double is
// mostly under float32's eps, and rarely some tens of it.
constexpr double kLeastGap = 0x1p-35;
constexpr double kResolved = 0x1p-46;  // Beyond this one, their order in double is certain.

// From the eigenvalue before, which is far if it belongs to another block. A large one's gap counts
// for less, as its rounding is coarser.
JAXLINALG_INLINE double gap_before(const TwistedTask& p, const Own& own, int i) {
  if (!within(i - 1, p.n - 1)) return 1;
  const double root = own[p.roots][i];
  const double gap =
      (root - own[p.roots][i - 1]) * estimate_reciprocal(larger(1.0, 2 * fabs(root)));
  return own[p.joints][(i - 1) / kChunk].ends >> (i - 1) % kChunk & 1 ? 1 : gap;
}

constexpr int kCheckingWarps = 8;

// Close values' vectors are mostly orthogonal too, where they lie in different rows or in rows of
// small entries. A lane takes the products of a vector with those after it, and the warps share out
// the rows. After the second try, only values that double did not resolve can be at fault.
template <bool kSecondTry>
__global__ void __launch_bounds__(kCheckingWarps* kWarp) check_close_vectors(TwistedTask p) {
  await_earlier_kernels();
  const int lane = threadIdx.x % kWarp, warp = threadIdx.x / kWarp;
  const Own own(p, kWarp, lane);
  auto& parts = *reinterpret_cast<float (*)[kCheckingWarps][kWarp]>(shared_memory());
  if (kSecondTry ? !*own[p.skewed] : *own[p.failed]) return;
  constexpr int kFarthest = 32;
  constexpr float kMostSkew = 24 * Limits<float>::kEpsilon;
  double gap = 0;
  float squares = 0;
  for (int other = own.place + 1; other <= own.place + kFarthest; ++other) {
    gap += gap_before(p, own, other);
    const bool close = gap < (kSecondTry ? kResolved : kLeastGap);
    if (!block_any(close)) return;
    double product = 0;
    if (close) {
      const int left = own[p.column_of][own.index], right = own[p.column_of][other];
#pragma unroll 16
      for (int row = warp; row < p.n; row += kCheckingWarps)
        product += p.vectors(own.matrix, row, left) * p.vectors(own.matrix, row, right);
    }
    parts[warp][lane] = static_cast<float>(product);
    sync_block();
    squares = add_square(squares, sum_over_warps(parts));
    if (warp_any(!(squares <= kMostSkew * kMostSkew)))
      return atomic_max(own[kSecondTry ? p.failed : p.skewed], 1);
  }
  if (!kSecondTry) atomic_max(own[p.skewed], 1);
}

// The second try: finds all close values of a skewed matrix, and their vectors, in double-double.
__global__ void __launch_bounds__(kThreads) twist_close_vectors(TwistedTask p) {
  await_earlier_kernels();
  const Own own(p, kThreads, threadIdx.x);
  if (!*own[p.skewed]) return;
  const auto gap = [&](int i) { return gap_before(p, own, i); };
  const bool close = smaller(gap(own.place), gap(own.place + 1)) < kLeastGap;
  const Pencil pencil(p, own.matrix);
  if (!warp_any(close)) return;

  int first = own.index, end = first + 1;
  while (gap(first) < kResolved) --first;
  while (gap(end) < kResolved) ++end;
  const double* const roots = own[p.roots];
  const Unreduced block = Unreduced::around(own.index, pencil.joints);
  Bisection<DoubleDouble> bisection(
      pencil, block, own.place,
      {{roots[first] - kResolved / 2}, {roots[end - 1] + kResolved / 2}, first, end});
  const DoubleDouble root = bisection.find({roots[own.index]}, close);
  TwistedVector<DoubleDouble>(p, own.matrix, own.place, pencil, block, root)
      .write(own[p.vectors] + own[p.column_of][own.index], p.vectors.stride, close ? p.n : 0);
}

}  // namespace

TwistedSolver::TwistedSolver(std::int64_t batch, int n, bool vectors, Matrices<const float> d,
                             Matrices<const float> e, Matrices<int> failed,
                             BumpAllocator& allocator)
    : batch_(batch), task_{n, d, e, failed} {
  const int chunks = ceil_div(n, kChunk);
  const auto take = [&]<class... T>(int rows, int cols, Matrices<T>&... arrays) {
    ((arrays = allocator.take<T>(rows, cols)), ...);
  };
  TwistedTask& p = task_;
  take(1, 1, p.skewed);
  take(1, chunks, p.joints);
  take(1, chunks * kChunk, p.rows, p.weights);
  take(1, n, p.exponents, p.column_of, p.row_of, p.roots, p.values, p.sorted);
  if (vectors) take(chunks, round_up(n, kWarp), p.checkpoints, p.checkpoint_exponents);
}

bool TwistedSolver::suits() const {
  const Device& device = current_device();
  return device.float64_slowdown <= 2 && task_.n <= PencilFormer::kMostChunks * kChunk &&
         Pencil::bytes(task_.n) <= device.shared_bytes;
}

void TwistedSolver::run(Matrices<float> eigenvectors, Stream stream) const {
  TwistedTask p = task_;
  p.vectors = eigenvectors;
  launch<form_pencil<PencilFormer>>(
      {batch_, round_up(ceil_div(p.n, kChunk), kWarp), sizeof(PencilFormer::Shared), Start::kEarly},
      stream, p);
  const auto grid = [&](int each, std::size_t bytes, int threads = kThreads) {
    return Grid{batch_ * ceil_div(p.n, each), threads, bytes, Start::kEarly};
  };
  const std::size_t pencil = Pencil::bytes(p.n);
  // Fewer values to a warp take fewer passes, and are free while each warp has a scheduler.
  p.values_per_warp = kWarp;
  while (p.values_per_warp > 4 &&
         batch_ * p.n <= p.values_per_warp * 2 * current_device().multiprocessors)
    p.values_per_warp /= 2;
  launch<bisect_values>(grid(kThreads / kWarp * p.values_per_warp, pencil), stream, p);
  launch<sort_values>(grid(kThreads / kSortingLanes, 0), stream, p);
  if (!eigenvectors.data) return;
  launch<twist_vectors>(grid(kThreads, pencil), stream, p);
  constexpr int kChecking = kCheckingWarps * kWarp;
  const Grid checking = grid(kWarp, kChecking * sizeof(float), kChecking);
  launch<check_close_vectors<false>>(checking, stream, p);
  launch<twist_close_vectors>(grid(kThreads, pencil), stream, p);
  launch<check_close_vectors<true>>(checking, stream, p);
}

}  // namespace jaxlinalg::cuda::tridiagonal
