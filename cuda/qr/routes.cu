// Which QR kernel serves which sizes. Compiled once for each JAXLINALG_SCALAR.
#include <array>

#include "cuda/qr/blocked.cuh"
#include "cuda/qr/registers.cuh"

namespace jaxlinalg::cuda::qr {
namespace {

// A tile that fills a multiprocessor works on the square of a matrix's longer side. So a narrow
// matrix is done sooner by the blocked route, unless its products are slowed by unaligned rows.
inline bool nearly_square(const Householder& p) {
  const int sixths = (p.cols | p.reflectors) % Pack<float>::kSize == 0 ? 4 : 3;
  return 6 * p.reflectors > sixths * larger(p.rows, p.cols);
}

// With many reflectors, one multiprocessor is slower than the several that few matrices get each.
inline bool nearly_square_and_many(const Householder& p, const Device& device) {
  return nearly_square(p) && 2 * p.batch > device.multiprocessors;
}

// In one turn of the card, the launches that the tile spares make up for the waste. The blocked
// route is sooner for a few nearly full tiles, but not with graded rows.
inline bool suits_192(const Householder& p, const Device& device) {
  return nearly_square(p) || p.batch <= device.multiprocessors;
}

// The blocked route is up to a third sooner, but with singular windows takes half as long again as
// the tile. It keeps a few full tiles, and what would leave the tile half empty in several turns,
// but for the batches that it gives narrow panels.
inline bool suits_256(const Householder& p, const Device& device) {
  const bool narrow =
      p.batch > 2 * device.multiprocessors && 2 * p.batch <= 5 * device.multiprocessors;
  if (p.batch > device.multiprocessors) return (p.rows > 192 || narrow) && p.reflectors > 64;
  return p.reflectors < 120 || 8 * p.batch > device.multiprocessors;
}

// A batch that leaves schedulers idle is done sooner by a warp for each matrix.
inline bool few(const Householder& p, const Device& device) {
  return p.batch <= device.tuning->qr.few_matrices_each * device.multiprocessors;
}

template <class T, int... kTiling>
constexpr Route<Householder> kTile = register_route<T, Tiling<kTiling...>>();

// kTile<T, rows, cols, row lanes, column groups, blocks>, by area.
template <class T>
constexpr auto table() {
  constexpr auto kBlocked = planned_route<Householder, BlockedQr<T>>("blocked");
  if constexpr (sizeof(T) == 4) {
    return std::array{
        kTile<T, 4, 4, 1, 1>,
        kTile<T, 8, 8, 1, 1>,
        kTile<T, 16, 16, 1, 4>,
        kTile<T, 32, 8, 4, 2>,
        register_route<T, Tiling<32, 32, 4, 8>>("registers for few").when(few),
        kTile<T, 32, 32, 2, 8>,
        kTile<T, 128, 8, 8, 4>,
        kTile<T, 64, 64, 4, 16, 8>,
        kTile<T, 128, 32, 8, 8>,
        kTile<T, 32, 128, 2, 32>,
        kTile<T, 256, 16, 16, 4>,
        kTile<T, 256, 32, 16, 8, 3>,
        kTile<T, 128, 128, 8, 16, 2>,
        kTile<T, 192, 192, 8, 32>.when(suits_192),
        kTile<T, 224, 224, 8, 32>.when(nearly_square_and_many),
        kTile<T, 256, 128, 16, 16>.when(suits_256),
        kBlocked,
    };
  } else if constexpr (sizeof(T) == 8) {
    return std::array{
        kTile<T, 4, 4, 1, 1, 16>,   kTile<T, 8, 8, 1, 4>,
        kTile<T, 16, 16, 2, 8, 12>, kTile<T, 32, 32, 4, 8>,
        kTile<T, 128, 16, 8, 8>,    kTile<T, 64, 64, 8, 16>,
        kTile<T, 128, 128, 8, 32>,  kBlocked,
    };
  } else {
    return std::array{
        kTile<T, 4, 4, 1, 2>,
        kTile<T, 8, 8, 2, 4>,
        kTile<T, 16, 16, 4, 8>,
        kTile<T, 32, 32, 4, 16>,
        kTile<T, 64, 64, 8, 32>,
        kTile<T, 96, 96, 16, 24>,
        kBlocked,
    };
  }
}

}  // namespace

template <class T>
std::span<const Route<Householder>> routes() {
  static constexpr auto kRoutes = table<T>();
  return kRoutes;
}

template std::span<const Route<Householder>> routes<JAXLINALG_SCALAR>();

}  // namespace jaxlinalg::cuda::qr
