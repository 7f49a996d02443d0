// Which LU kernels serve which sizes. Compiled once for each JAXLINALG_SCALAR.
#include <array>

#include "cuda/lu/blocked.cuh"
#include "cuda/lu/on_chip.cuh"

namespace jaxlinalg::cuda::lu {
namespace {

// A large batch is done sooner with several rows for each lane, which share the cost of the search.
// But that leaves fewer lanes for the right-hand sides.
inline bool many_with_few_vectors(const Lu& p, const Device& device) {
  return p.batch * p.rows >= device.tuning->lu.many_rows_each * device.multiprocessors &&
         p.vectors <= 4;
}

template <class T, int kSize, int kSlots>
constexpr Route<Lu> route_for_many() {
  return on_chip_route<OnChip<T, kSize, kSlots>>("registers for many").when(many_with_few_vectors);
}

template <class T, class... Resident>
constexpr auto with_resident() {
  return std::array{on_chip_route<OnChip<T, 4>>(),  on_chip_route<OnChip<T, 8>>(),
                    on_chip_route<OnChip<T, 16>>(), on_chip_route<OnChip<T, 32>>(),
                    on_chip_route<Resident>()...,   planned_route<Lu, BlockedLu<T>>("blocked")};
}

// A thread's rows take at most 192 registers.
template <class T>
constexpr auto table() {
  if constexpr (sizeof(T) == 4) {
    return std::array{
        route_for_many<T, 4, 4>(),         on_chip_route<OnChip<T, 4>>(),
        route_for_many<T, 8, 4>(),         on_chip_route<OnChip<T, 8>>(),
        route_for_many<T, 16, 4>(),        on_chip_route<OnChip<T, 16>>(),
        route_for_many<T, 32, 2>(),        on_chip_route<OnChip<T, 32>>(),
        on_chip_route<OnChip<T, 64, 2>>(), on_chip_route<OnChip<T, 96>>(),
        on_chip_route<OnChip<T, 128>>(),   planned_route<Lu, BlockedLu<T>>("blocked")};
  } else if constexpr (sizeof(T) == 8) {
    return with_resident<T, OnChip<T, 64>, OnChip<T, 96>>();
  } else {
    return with_resident<T, OnChip<T, 48>>();
  }
}

}  // namespace

template <class T>
std::span<const Route<Lu>> routes() {
  static constexpr auto kRoutes = table<T>();
  return kRoutes;
}

template <class T>
std::span<const Route<LuSolve>> solve_routes() {
  static constexpr std::array kRoutes{
      on_chip_solve_route<OnChip<T, 4>>(), on_chip_solve_route<OnChip<T, 8>>(),
      on_chip_solve_route<OnChip<T, 16>>(), on_chip_solve_route<OnChip<T, 32>>(),
      planned_route<LuSolve, SolveFromPivots<T>>("blocked")};
  return kRoutes;
}

template std::span<const Route<Lu>> routes<JAXLINALG_SCALAR>();
template std::span<const Route<LuSolve>> solve_routes<JAXLINALG_SCALAR>();

}  // namespace jaxlinalg::cuda::lu
