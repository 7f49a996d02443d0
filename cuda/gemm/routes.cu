// Which product kernel serves which shapes. Compiled once for each JAXLINALG_SCALAR.
#include "cuda/gemm/persistent.cuh"
#include "cuda/gemm/tiled.cuh"
#include "cuda/gemm/warpgroups.cuh"

namespace jaxlinalg::cuda::gemm {
namespace {

// All fit in 99 KB of shared memory. A warp's tile takes 32 or 64 registers.
template <class T>
struct Shapes {
  using Square = ProductShape<64, 64, 32, 32, 2, 3, sizeof(T) == 4 ? 4 : 3>;
  using Flat = ProductShape<32, 128, 32, 32, 2, 3, 3>;
};

template <>
struct Shapes<Complex128> {
  using Square = ProductShape<64, 32, 16, 32, 2, 3, 3>;
  using Flat = ProductShape<32, 64, 16, 32, 2, 3, 3>;
};

// For a sum that goes by runs.
template <class T>
struct DeepShapes {
  using Square = ProductShape<64, 64, 32, 32, 2, 4, 2, 4>;
  using Flat = ProductShape<32, 128, 32, 32, 2, 3, 2, 4>;
};

template <>
struct DeepShapes<Complex128> {
  using Square = ProductShape<64, 32, 16, 32, 4, 3, 2, 2>;
  using Flat = ProductShape<32, 64, 16, 32, 4, 3, 2, 2>;
};

// These read the factors more often, but spread a small product over the card.
struct FineShapes {
  using Square = ProductShape<32, 32, 16, 8, 4, 3, 2, 4>;
  using Flat = Square;
};

template <class T>
bool is_small(const Product<T>& p) {
  using Fine = FineShapes::Square;
  const std::int64_t steps = p.batch * ceil_div(p.rows, Fine::kRows) *
                             ceil_div(p.cols, Fine::kCols) *
                             ceil_div(p.depth, Fine::kChunks * FullArithmetic<T>::kDepth);
  const Device& device = current_device();
  const auto& limits = device.tuning->gemm;
  const int available = device.multiprocessors - p.reserved;
  if (steps <= limits.fine_steps_each * available) return true;
  // A deep product with little room for splits leaves the card to a few of the largest tiles.
  const std::int64_t splits = larger<std::int64_t>(1, p.scratch.batch_stride / (p.rows * p.cols));
  const std::int64_t tiles =
      p.batch * ceil_div(p.rows, 128) * ceil_div(p.cols, sizeof(T) == 4 ? 128 : 64);
  return p.depth >= limits.least_whole_depth &&
         (sizeof(T) == 4 ? limits.float32_gain : limits.gain) * tiles * splits < available;
}

template <class Arithmetic, class Choices, class T>
void choose_shape(const Product<T>& product, Stream stream) {
  using Square = typename Choices::Square;
  using Flat = typename Choices::Flat;
  const bool left_across = product.left.adjoint, right_across = !product.right.adjoint;
  if (left_across && right_across && product.rows <= Flat::kRows) {
    launch_product<Arithmetic, Flat, true, true>(product, stream);
  } else if (left_across && right_across) {
    launch_product<Arithmetic, Square, true, true>(product, stream);
  } else if (right_across) {
    launch_product<Arithmetic, Square, false, true>(product, stream);
  } else {
    launch_product<Arithmetic, Square, false, false>(product, stream);
  }
}

// Its rate is the higher one, but its larger tiles may cover more than the result, or the card less
// evenly.
template <class T>
bool suits_persistent(const Product<T>& p) {
  if (p.depth * sizeof(T) < 512) return false;
  const int blocks = current_device().multiprocessors - p.reserved;
  const bool splits = p.scratch.data && p.depth >= current_device().tuning->gemm.least_whole_depth;
  const auto covered = [&](int rows, int cols) {
    const std::int64_t tiles = p.batch * ceil_div(p.rows, rows) * ceil_div(p.cols, cols);
    return (splits ? tiles : round_up(tiles, blocks)) * rows * cols;
  };
  using Work = PersistentProduct<FullArithmetic<T>, false, false>;
  using Square = typename Shapes<T>::Square;
  return 4 * covered(Work::kRows, Work::kCols) <= 5 * covered(Square::kRows, Square::kCols);
}

template <class T>
void orient_persistent(const Product<T>& product, Stream stream) {
  using Arithmetic = Chained<FullArithmetic<T>>;
  if (product.left.adjoint) {
    launch_persistent_product<PersistentProduct<Arithmetic, true, true>>(product, stream);
  } else if (product.right.adjoint) {
    launch_persistent_product<PersistentProduct<Arithmetic, false, false>>(product, stream);
  } else {
    launch_persistent_product<PersistentProduct<Arithmetic, false, true>>(product, stream);
  }
}

// Narrower products are bound by memory, and would leave most of a tile empty. Every tile is
// computed, so a triangle must fit in one.
inline bool suits_warpgroups(const Product<float>& p) {
  return !p.right.adjoint && smaller(smaller(p.rows, p.cols), p.depth) >= kWideTile / 2 &&
         larger(larger(p.rows, p.cols), p.depth) < 1 << 30 &&
         (p.written == Triangle::kFull || larger(p.rows, p.cols) <= kWideTile) &&
         current_device().has_wgmma;
}

template <class Arithmetic>
void orient_warpgroups(const Product<float>& product, Stream stream) {
  if (product.left.adjoint) {
    launch_warpgroup_product<WarpgroupProduct<Arithmetic, true>>(product, stream);
  } else {
    launch_warpgroup_product<WarpgroupProduct<Arithmetic, false>>(product, stream);
  }
}

}  // namespace

template <class T>
void multiply(const Product<T>& product, Stream stream) {
  if (product.left.adjoint && product.right.adjoint)
    throw Unsupported("at most one factor of a product may be adjoint");
  if (is_small(product)) return choose_shape<FullArithmetic<T>, FineShapes>(product, stream);
  if constexpr (std::is_same_v<T, float>) {
    if (suits_warpgroups(product)) {
      const bool bounded = larger(product.left.bound, product.right.bound) < kUnbounded / 2;
      return (bounded ? orient_warpgroups<WideHalves> : orient_warpgroups<WideTf32>)(product,
                                                                                     stream);
    }
  } else if (suits_persistent(product)) {
    return orient_persistent(product, stream);
  }
  using Full = Chained<FullArithmetic<T>>;
  if constexpr (sizeof(T) > 4) {
    if (goes_by_runs<T>(product.depth, product.accumulate))
      return choose_shape<Full, DeepShapes<T>>(product, stream);
  }
  choose_shape<Full, Shapes<T>>(product, stream);
}

template void multiply(const Product<JAXLINALG_SCALAR>&, Stream);

}  // namespace jaxlinalg::cuda::gemm
