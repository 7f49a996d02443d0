// The Sturm sequence of a pencil's block at one point: its leading minors, and their derivatives.
#pragma once

#include "cuda/tridiagonal/pencil.cuh"

namespace jaxlinalg::cuda::tridiagonal {

template <class W>
struct SturmSample {
  W x;
  double newton = not_a_number<double>();  // the determinant over its derivative, if that is known
  int count = 0;                           // the block's first row, plus its eigenvalues below x
};

template <bool kSlope, class W>
JAXLINALG_INLINE SturmSample<W> sample_at(W x, const Pencil& pencil, Unreduced block) {
  Terms<W> minor{W{1}}, slope;
  int row = block.begin, count = block.begin;
  unsigned signs = 0;  // of the latest minors
  const auto advance = [&](const PencilRow& own) {
    const W coefficient = own.coefficient(x);
    slope.before = fma(W{own.mass}, minor.y, slope.before);
    slope.step(coefficient);
    minor.step(coefficient);
    signs = 2 * signs + (static_cast<unsigned>(high_word(leading(minor.y))) >> 31);
  };
  const auto count_changes = [&](int steps) {
    count += count_set_bits((signs ^ signs >> 1) & ((1u << steps) - 1));
  };
  const auto advance_to = [&](int end) {
    const int steps = end - row;
#pragma unroll 4
    for (; row < end; ++row) advance(pencil.rows[row]);
    count_changes(steps);
  };
  const auto cross = [&](int link) {
    minor.cross(link);
    slope.cross(link);
    const Scale<double> scale = minor.normaliser();
    minor.rescale(scale);
    slope.rescale(scale);
  };

  advance_to(smaller(block.end, round_up(row, kChunk)));
  if (row > block.begin && row < block.end) cross(pencil.joints[row / kChunk - 1].link);
  // Each half of a chunk is loaded while the other is used.
  constexpr int kHalf = kChunk / 2;
  PencilRow halves[2][kHalf];
  const auto load = [&](int half, int first) {
#pragma unroll
    for (int i = 0; i < kHalf; ++i) halves[half][i] = pencil.rows[first + i];
  };
  load(0, row);
#pragma unroll 1
  for (const Joint* joint = pencil.joints + row / kChunk; row + kChunk <= block.end; ++joint) {
    const int link = joint->link;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      load(1 - half, row += kHalf);
#pragma unroll
      for (const PencilRow& own : halves[half]) advance(own);
    }
    count_changes(kChunk);
    cross(link);
  }
  advance_to(block.end);
  if (!kSlope) return {x, not_a_number<double>(), count};
  return {x, leading(minor.y) * reciprocal(leading(slope.y)), count};
}

}  // namespace jaxlinalg::cuda::tridiagonal
