// Marks the items that have a cotangent, and then copies those. A warp takes a piece of one item.
#include "core/zero_idle.h"

#include "cuda/common/clear.cuh"
#include "cuda/common/nvtx.h"

namespace jaxlinalg::cuda::idle {
namespace {

constexpr int kWarps = 8, kOwnWords = 16, kPiece = kOwnWords * kWarp;

struct Pass {
  std::int64_t batch;
  ZeroIdle::Words words;
  const unsigned* source;
  std::uint64_t* busy;  // for each item
  unsigned* kept;       // null while marking

  __host__ __device__ std::int64_t pieces() const { return ceil_div(words.count, kPiece); }
};

__global__ void __launch_bounds__(kWarps* kWarp) mark_or_keep(Pass p) {
  await_earlier_kernels();
  const std::int64_t warp = std::int64_t{blockIdx.x} * kWarps + threadIdx.x / kWarp;
  const std::int64_t item = warp / p.pieces(), first = warp % p.pieces() * kPiece;
  if (item >= p.batch) return;
  const int lane = threadIdx.x % kWarp, count = places_before(p.words.count, first, kPiece) - lane;
  const std::int64_t start = item * p.words.count + first + lane;
  // Marking need not read an item that is known to be busy, nor keeping one that is idle.
  const bool reads = (load_relaxed(p.busy + item) != 0) == (p.kept != nullptr);
  unsigned own[kOwnWords], bits = 0;
#pragma unroll
  for (int i = 0; i < kOwnWords; ++i)
    bits |= own[i] = reads && i * kWarp < count ? p.source[start + i * kWarp] : 0;
  if (!p.kept) {
    const bool has_sign = !p.words.paired || lane % 2 == 1;
    if (bits << has_sign) store_relaxed(p.busy + item, 1);
    return;
  }
#pragma unroll
  for (int i = 0; i < kOwnWords; ++i) {
    if (i * kWarp < count) p.kept[start + i * kWarp] = own[i];
  }
}

}  // namespace
}  // namespace jaxlinalg::cuda::idle

namespace jaxlinalg {

Plan plan(const ZeroIdle&) { return {"pieces", sizeof(std::uint64_t), sizeof(std::uint64_t)}; }

void run(const ZeroIdle& problem, const ZeroIdle::Buffers& buffers, Workspace workspace,
         Stream stream) {
  using namespace cuda;
  const NvtxRange range("zero idle");
  require_workspace(workspace, problem.batch * sizeof(std::uint64_t));
  const auto busy = Matrices<std::uint64_t>::compact(workspace.data, 1, 1);
  const auto pass = [&](ZeroIdle::Words words, const void* source, void* kept) {
    const idle::Pass p{problem.batch, words, static_cast<const unsigned*>(source), busy.data,
                       static_cast<unsigned*>(kept)};
    launch<idle::mark_or_keep>(
        {ceil_div(p.batch * p.pieces(), idle::kWarps), idle::kWarps * kWarp, 0, Start::kEarly},
        stream, p);
  };
  clear(problem.batch, busy, stream);
  for (std::size_t i = 0; i < problem.cotangents.size(); ++i)
    pass(problem.cotangents[i], buffers.cotangents[i], nullptr);
  pass(problem.found, buffers.found, buffers.kept);
}

}  // namespace jaxlinalg
