// Householder QR of a matrix that fits in the registers of a team, and the product Q.
//
// A matrix smaller than the tile lies as far down the tile's diagonal as it can, so that the stages
// before it cost nothing. The rest of the tile is zero.
#pragma once

#include "cuda/common/scaling.cuh"
#include "cuda/householder/reflectors.cuh"
#include "cuda/qr/routes.h"

namespace jaxlinalg::cuda::qr {

template <class T, class Tiling>
struct QrSlot : householder::Reflectors<T, Tiling, 0> {
  using R = Real<T>;
  using Team = typename Tiling::Team;
  using Tile = RegisterTile<T, Tiling>;

  T below_r;  // what R gets below its diagonal
  int scratch[Team::kWarps];

  // Turns the matrix in `vectors` into LAPACK's compact form. Returns whether it was finite.
  JAXLINALG_INLINE bool factor(int origin, int rows, int cols, int reflectors) {
    Tile a;
    a.for_each([&](T& entry, int row, int col) {
      const bool inside = within(row - origin, rows) && within(col - origin, cols);
      entry = select(inside, this->vectors(row, col), T{});
    });

    // Scaling a column scales that column of R, and changes no reflector.
    Scale<R> scales[Tiling::kColSlots];
    int largest = 0;
#pragma unroll
    for (int j = 0; j < Tiling::kColSlots; ++j) {
      int size = 0;
#pragma unroll
      for (int i = 0; i < Tiling::kRowSlots; ++i) size = larger(size, magnitude(a.at[i][j]));
      size = lanes_max<Tiling::kRowLanes>(size);
      largest = larger(largest, size);
      scales[j] = Scale<R>::to(Exponent<R>::kRoomy, size);
#pragma unroll
      for (int i = 0; i < Tiling::kRowSlots; ++i) a.at[i][j] = a.at[i][j] * scales[j].factor();
    }
    const bool finite = is_finite_magnitude<R>(Team::max(largest, scratch));

    this->for_each_step(origin, origin + reflectors, [&](int stage, int k) {
      const T beta = from_real<T>(this->make(a, stage, k));
#pragma unroll
      for (int i = 0; i < Tiling::kRowSlots; ++i) {
        if (i < this->first_slot(stage) || i > this->last_slot(stage)) continue;
        a.at[i][stage] =
            select(Tiling::row(i) == k && Tiling::col(stage) == k, beta, a.at[i][stage]);
      }
      Team::sync();
      const int first_col_slot = Tiling::kColGroups == 1 ? stage + 1 : stage;
      this->apply(a, stage, k, conj(this->tau[k]), first_col_slot,
                  Tiling::kColGroups == 1 || Tiling::col(stage) > k);
    });
    Team::sync();

#pragma unroll
    for (int j = 0; j < Tiling::kColSlots; ++j) {
#pragma unroll
      for (int i = 0; i < Tiling::kRowSlots; ++i) {
        const int row = Tiling::row(i), col = Tiling::col(j);
        if (row <= col) this->vectors(row, col) = a.at[i][j] * scales[j].inverse();
      }
    }
    if (Team::member() == 0) below_r = T{};
    return finite;
  }

  // Whether the given reflectors are finite.
  JAXLINALG_INLINE bool check(int origin, int rows, int reflectors) {
    int largest = 0;
#pragma unroll 1
    for (int k = origin + Tiling::group(); k < origin + reflectors; k += Tiling::kColGroups) {
      largest = larger(largest, magnitude(this->tau[k]));
      for (int row = k + 1 + Tiling::lane(); row < origin + rows; row += Tiling::kRowLanes) {
        largest = larger(largest, magnitude(this->vectors(row, k)));
      }
    }
    return is_finite_magnitude<R>(Team::max(largest, scratch));
  }

  // Replaces the compact form by Q.
  JAXLINALG_INLINE void form_q(int origin, int rows, int reflectors) {
    Tile q;
    q.for_each([&](T&, int row, int col) {
      if (row <= col || row >= origin + rows) {
        this->vectors(row, col) = from_real<T>(row == col);
      }
    });
    Team::sync();
    this->form_product(q, origin, origin + reflectors);
    Team::sync();
    q.for_each([&](T& entry, int row, int col) { this->vectors(row, col) = entry; });
  }

  JAXLINALG_INLINE void fill_nan_unless(bool finite) {
    Team::sync();
    if (finite) return;
    constexpr int kScalars = sizeof(householder::Reflectors<T, Tiling, 0>) / sizeof(T);
    T* const scalars = reinterpret_cast<T*>(this);
#pragma unroll 1
    for (int i = Team::member(); i < kScalars; i += Team::kThreads) scalars[i] = not_a_number<T>();
    if (Team::member() == 0) below_r = not_a_number<T>();
  }
};

template <class T, class Tiling>
__global__ void __launch_bounds__(Tiling::Team::kBlockThreads, Tiling::kBlocks)
    qr_in_registers(Task<Householder> task) {
  using Slot = QrSlot<T, Tiling>;
  await_earlier_kernels();
  const Chunk<typename Tiling::Team, Slot> chunk(task.batch);
  const Householder::Buffers& buffers = task.buffers;
  const int rows = static_cast<int>(task.rows), cols = static_cast<int>(task.cols);
  const int q_cols = static_cast<int>(task.q_cols), r_rows = static_cast<int>(task.r_rows);
  const int reflectors = static_cast<int>(task.reflectors);
  const int origin = smaller(Tiling::kRows - rows, Tiling::kCols - larger(cols, q_cols));
  const bool given = r_rows == 0;

  chunk.for_each(static_cast<const T*>(buffers.a), rows, cols,
                 [&](Slot& slot, int row, int col, const T& element) {
                   copy_async(&slot.vectors(origin + row, origin + col), &element);
                 });
  if (given && reflectors > 0) {
    chunk.for_each(static_cast<const T*>(buffers.given_tau), 1, reflectors,
                   [&](Slot& slot, int, int k, const T& element) {
                     copy_async(&slot.tau[origin + k], &element);
                   });
  }
  wait_for_copies();
  sync_block();

  Slot& own = chunk.slot();
  bool finite;
  if (given) {
    finite = own.check(origin, rows, reflectors);
  } else {
    finite = own.factor(origin, rows, cols, reflectors);
    own.fill_nan_unless(finite);
    sync_block();
    chunk.store(static_cast<T*>(buffers.r), r_rows, cols, task.column_major,
                [&](Slot& slot, int row, int col) {
                  const bool kept = row <= col || buffers.tau;
                  return *(kept ? &slot.vectors(origin + row, origin + col) : &slot.below_r);
                });
    if (buffers.tau) {
      chunk.for_each(static_cast<T*>(buffers.tau), 1, reflectors,
                     [&](Slot& slot, int, int k, T& element) { element = slot.tau[origin + k]; });
    }
    if (q_cols == 0) return;
    sync_block();
  }

  own.form_q(origin, rows, reflectors);
  own.fill_nan_unless(finite);
  sync_block();
  chunk.store(
      static_cast<T*>(buffers.q), rows, q_cols, task.column_major,
      [&](Slot& slot, int row, int col) { return slot.vectors(origin + row, origin + col); });
}

template <class T, class Tiling>
constexpr Route<Householder> register_route(const char* name = "registers") {
  return {name, Tiling::kRows, Tiling::kCols,
          [](const Task<Householder>& task, Stream stream) {
            const Grid grid =
                Chunk<typename Tiling::Team, QrSlot<T, Tiling>>::grid(task.batch, Start::kEarly);
            launch<qr_in_registers<T, Tiling>>(grid, stream, task);
          },
          [](const Householder&) {
            return Chunk<typename Tiling::Team, QrSlot<T, Tiling>>::grid(1).shared_bytes;
          }};
}

}  // namespace jaxlinalg::cuda::qr
