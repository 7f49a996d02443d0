// Which shape of strip serves which product. Compiled once for each JAXLINALG_SCALAR.
#include "cuda/householder/strip.cuh"
#include "cuda/householder/triangles.cuh"

namespace jaxlinalg::cuda::householder {
namespace {

// The strip takes up to 128 of a thread's registers.
template <class Arithmetic>
using NarrowStrip = Strip<Arithmetic, 1, sizeof(typename Arithmetic::Scalar) == 16 ? 4 : 8>;

template <class Arithmetic>
using WideStrip = Strip<Arithmetic, 2, 32 / sizeof(typename Arithmetic::Scalar)>;

// Strips that have a multiprocessor each are done sooner by more warps.
template <class Work>
void launch_strips(StripProduct<typename Work::T> p, Stream stream) {
  p.strips = static_cast<unsigned>(ceil_div(p.cols, Work::kCols));
  const std::int64_t blocks = p.batch * p.strips;
  const int room = places_before(kMostStripWarps * current_device().multiprocessors / blocks, 0,
                                 smaller(kMostStripWarps, ceil_div(p.rows, kChunkRows)));
  const int warps = larger(ceil_div(p.rows, Work::kWarpRows), room);
  launch<reflect_strips<Work>>(
      {blocks, warps * kWarp, Work::shared_bytes(warps, p.rows), Start::kEarly}, stream, p);
}

// Wide strips read the reflectors half as often, and narrow ones spread over more of the card.
template <class Arithmetic, class T>
void choose_shape(const StripProduct<T>& p, Stream stream) {
  if constexpr (sizeof(T) < 16) {
    using Wide = WideStrip<Arithmetic>;
    const Device& device = current_device();
    if (p.rows <= kMostStripWarps * Wide::kWarpRows &&
        Wide::shared_bytes(kMostStripWarps, p.rows) <= device.shared_bytes && p.cols > 16 &&
        p.batch * ceil_div(p.cols, 16) > device.multiprocessors)
      return launch_strips<Wide>(p, stream);
  }
  launch_strips<NarrowStrip<Arithmetic>>(p, stream);
}

}  // namespace

// Products have the higher rate on long columns, but only once they fill the card.
template <class T>
int StripReflectors<T>::most_rows(std::int64_t batch, std::int64_t cols) {
  using Narrow = NarrowStrip<ReflectorArithmetic<T>>;
  static_assert(Narrow::shared_bytes(kMostStripWarps, kFewRows) <= kLeastSharedBytes);
  const Device& device = current_device();
  if (batch * ceil_div(cols, 2 * Narrow::kCols) > device.multiprocessors) return kFewRows;
  int most = kMostStripWarps * Narrow::kWarpRows;
  while (Narrow::shared_bytes(kMostStripWarps, most) > device.shared_bytes) most -= kChunkRows;
  return most;
}

template <class T>
void StripReflectors<T>::form_triangles(Stream stream) const {
  using Former = TriangleFormer<T>;
  const std::int64_t blocks = batch * ceil_div(count, kStripPanel<T>);
  const int turns = blocks > current_device().multiprocessors ? 4 : 1;
  const int warps =
      smaller(Former::kMostWarps, ceil_div(rows, turns * Former::kTogether * kChunkRows));
  launch<form_panel_triangles<T>>(
      {blocks, warps * kWarp, Former::shared_bytes(warps), Start::kEarly}, stream, *this);
}

template <class T>
void StripReflectors<T>::apply(Applying what, Matrices<T> c, std::int64_t cols,
                               Stream stream) const {
  choose_shape<ReflectorArithmetic<T>>(StripProduct<T>{*this, what, c, cols}, stream);
}

template struct StripReflectors<JAXLINALG_SCALAR>;

}  // namespace jaxlinalg::cuda::householder
