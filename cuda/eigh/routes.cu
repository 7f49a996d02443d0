// Which eigh kernel serves which sizes. Compiled once for each JAXLINALG_SCALAR.
#include <array>

#include "cuda/common/preference.h"
#include "cuda/eigh/blocked.cuh"
#include "cuda/eigh/implicit_ql.cuh"
#include "cuda/eigh/resident.cuh"

namespace jaxlinalg::cuda::eigh {
namespace {

// QL does the least work, but in one long chain, which only a large batch hides.
template <class T, int kTimes = 1>
bool many(const Eigh& p, const Device& device) {
  const auto& limits = device.tuning->eigh;
  const int each = sizeof(T) == 4 ? limits.ql_matrices_each : limits.wide_ql_matrices_each;
  return p.batch > kTimes * each * device.multiprocessors;
}

// A matrix that has a multiprocessor to itself is done sooner with four lanes for each eigenvalue.
inline bool few(const Eigh& p, const Device& device) { return p.batch <= device.multiprocessors; }
constexpr const char* kForFew = "divide and conquer for few";

// A blocked route that plans no workspace for a problem that it would take in no batch.
template <class T, class Reducer, const char* kName, bool (*kMayTake)(const Eigh&)>
constexpr Route<Eigh> occasional_route() {
  Route<Eigh> route = planned_route<Eigh, BlockedEigh<T, Reducer>>(kName);
  route.workspace_per_matrix = [](const Eigh& p) -> std::size_t {
    if (!kMayTake(p) && !is_preferred(kName)) return 0;
    return BlockedEigh<T, Reducer>(p, nullptr).workspace_per_matrix();
  };
  return route;
}

// The least order that takes two stages: the one-stage reduction has then long left the chip. It is
// no part of a card's tuning, because it changes the workspace.
template <class T>
constexpr std::int64_t kLeastTwoStageOrder = std::is_same_v<T, Complex64> ? 6144
                                             : std::is_same_v<T, double>  ? 3072
                                                                          : 4096;
constexpr char kTwoStage[] = "two-stage";

template <class T>
bool large(const Eigh& p) {
  return p.n >= kLeastTwoStageOrder<T>;
}

// The chase is quick while no block has more than two positions, which take turns.
template <class T>
bool large_and_few(const Eigh& p, const Device& device) {
  constexpr std::size_t kLeastBytes = 100'000'000;  // Smaller triangles stay in the L2 cache.
  const std::int64_t blocks = ceil_div(p.n, 2 * TwoStageReduction<T>::kBand);
  return large<T>(p) && p.batch * p.n * p.n * sizeof(T) >= kLeastBytes &&
         blocks <= device.coresident_blocks() && p.batch * blocks <= device.multiprocessors;
}

template <class T>
constexpr Route<Eigh> two_stage_route() {
  return occasional_route<T, TwoStageReduction<T>, kTwoStage, large<T>>().when(large_and_few<T>);
}

constexpr char kHalf[] = "float16 image";

// The roundings grow as the root of the order, and the bound of precision="fast" as the order.
// Eigenvalues alone have no such bound.
inline bool may_round(const Eigh& p) {
  return p.precision == Precision::kFast && p.vectors && p.n >= 640 &&
         p.n <= HalfPanels::kLargestOrder;
}

// It gains where the float32 triangles would take several turns of the card.
inline bool fast_and_many(const Eigh& p, const Device& device) {
  const auto& limits = device.tuning->eigh.half;
  return may_round(p) && device.has_clusters && device.shared_bytes >= card_of(90).shared_bytes &&
         p.batch * p.n * p.n >= std::int64_t{limits.least_entries_each} * device.multiprocessors &&
         p.batch * limits.most_multiprocessors >= device.multiprocessors;
}

template <class T>
constexpr Route<Eigh> half_route() {
  return occasional_route<T, HalfReduction<T>, kHalf, may_round>().when(fast_and_many);
}

// ql_route<T, size, lanes, blocks> and resident_route<T, size, row lanes, column groups, blocks>
template <class T>
constexpr auto table() {
  if constexpr (sizeof(T) == 4) {
    return std::array{
        ql_route<T, 3, 1>(),
        ql_route<T, 4, 1>(),
        ql_route<T, 8, 1>(),
        ql_route<T, 16, 2>().when(many<T>),
        resident_route<T, 32, 8, 16>(kForFew).when(few),
        resident_route<T, 32, 4, 8, 16>(),
        resident_route<T, 64, 8, 32>(kForFew).when(few),
        resident_route<T, 64, 4, 16, 8>(),
        resident_route<T, 128, 8, 32, 2>(),
        two_stage_route<T>(),
        half_route<T>(),
        planned_route<Eigh, BlockedEigh<T, Reduction<T>>>("blocked"),
    };
  } else if constexpr (sizeof(T) == 8) {
    return std::array{
        ql_route<T, 4, 1, 12>(),
        ql_route<T, 8, 2>(),
        ql_route<T, 16, RealScalar<T> ? 4 : 8>().when(many<T, 2>),
        ql_route<T, 16, 8>().when(many<T>),
        resident_route<T, 32, 4, 16, 8>(),
        resident_route<T, 64, 8, 16, 4>(),
        resident_route<T, 128, 8, 32>(),
        two_stage_route<T>(),
        planned_route<Eigh, BlockedEigh<T, Reduction<T>>>("blocked"),
    };
  } else {
    return std::array{
        ql_route<T, 4, 2>(),
        ql_route<T, 8, 4>(),
        resident_route<T, 32, 4, 16, 4>(),
        resident_route<T, 64, 8, 32>(kForFew).when(few),
        resident_route<T, 64, 8, 16, 2>(),
        resident_route<T, 96, 16, 24>(),
        two_stage_route<T>(),
        planned_route<Eigh, BlockedEigh<T, Reduction<T>>>("blocked"),
    };
  }
}

}  // namespace

template <class T>
std::span<const Route<Eigh>> routes() {
  static constexpr auto kRoutes = table<T>();
  return kRoutes;
}

template std::span<const Route<Eigh>> routes<JAXLINALG_SCALAR>();

}  // namespace jaxlinalg::cuda::eigh
