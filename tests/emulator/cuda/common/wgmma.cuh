// Stands in for cuda/common/wgmma.cuh. A product reads shared memory and writes its result
// only when it is waited for.
#pragma once

#include <deque>
#include <vector>

#include "cuda/common/mma_bf16.cuh"
#include "cuda/common/swizzle.cuh"

namespace jaxlinalg::emulator {

struct Products {
  std::vector<std::function<void()>> open;
  std::deque<std::vector<std::function<void()>>> closed;
};

inline Products& own_products() {
  static Products products[1024];
  return products[cuda::threadIdx.x];
}

}  // namespace jaxlinalg::emulator

namespace jaxlinalg::cuda {

constexpr int kWarpgroup = 4 * kWarp;
constexpr bool kHasWgmma = true;

inline char* aligned_shared_memory() {
  sync_warp();  // for the shuffle
  return shared_memory() + -reinterpret_cast<std::uintptr_t>(shared_memory()) % kSwizzleAlignment;
}

struct SwizzledDescriptor {
  explicit SwizzledDescriptor(const char* start) : start(start) {}

  SwizzledDescriptor operator+(int bytes) const { return SwizzledDescriptor(start + bytes); }

  float at(int row, int column) const {
    const auto place = reinterpret_cast<std::uintptr_t>(start + row * kSwizzleBytes + 2 * column);
    const std::uintptr_t swizzled = place ^ place / kSwizzleBytes % 8 * 16;
    return first_bf16(*reinterpret_cast<const std::uint16_t*>(swizzled));
  }

  const char* start;
};

inline void wgmma_fence() {}

inline void wgmma_commit() {
  emulator::Products& products = emulator::own_products();
  products.closed.emplace_back().swap(products.open);
}

template <int kPending>
void wgmma_wait() {
  for (auto& closed = emulator::own_products().closed; closed.size() > kPending;
       closed.pop_front()) {
    for (const auto& product : closed.front()) product();
  }
}

template <int kGroups>
void fence_operand(float (&)[kGroups][4]) {}

// left(r, k) is in the lane's row r, and right(column, k) in any column.
template <class Left, class Right>
void defer_product(float (*c)[4], int groups, bool accumulate, Left left, Right right) {
  emulator::own_products().open.push_back([=] {
    float rows[2][16];
    for (int i = 0; i < 32; ++i) rows[i / 16][i % 16] = left(i / 16, i % 16);
    for (int i = 0; i < 2 * groups; ++i) {
      float sums[2] = {};
      for (int k = 0; k < 16; ++k) {
        const float entry = right(i / 2 * 8 + threadIdx.x % 4 * 2 + i % 2, k);
        sums[0] += rows[0][k] * entry;
        sums[1] += rows[1][k] * entry;
      }
      for (int r = 0; r < 2; ++r) {
        float& result = c[i / 2][2 * r + i % 2];
        result = accumulate ? result + sums[r] : sums[r];
      }
    }
  });
}

template <int kGroups>
void wgmma_bf16(float (&c)[kGroups][4], SwizzledDescriptor a, SwizzledDescriptor b,
                bool accumulate) {
  const int row = threadIdx.x % kWarpgroup / kWarp * 16 + threadIdx.x % kWarp / 4;
  defer_product(
      c, kGroups, accumulate, [=](int r, int k) { return a.at(row + 8 * r, k); },
      [=](int column, int k) { return b.at(column, k); });
}

inline void wgmma_bf16(float (*c)[4], const unsigned (&a)[4], SwizzledDescriptor b) {
  std::array<std::array<std::uint64_t, 4>, 2> words;
  for (int r = 0; r < 2; ++r) {
    const std::uint64_t* all =
        emulator::warp_exchange(std::uint64_t{a[2 * r + 1]} << 32 | a[2 * r]);
    std::copy_n(all + threadIdx.x % kWarp / 4 * 4, 4, words[r].begin());
  }
  defer_product(
      c, 8, true,
      [=](int r, int k) { return first_bf16(words[r][k % 8 / 2] >> (k / 8 * 32 + k % 2 * 16)); },
      [=](int column, int k) { return b.at(k, column); });
}

template <unsigned kWidth, bool kTransposed>
struct CoreMatrices {
  explicit CoreMatrices(const void* first) : start(static_cast<const char*>(first)) {}

  CoreMatrices operator+(int bytes) const { return CoreMatrices(start + bytes); }

  const char* start;
};

template <unsigned kWidth>
using UnswizzledDescriptor = CoreMatrices<kWidth, false>;

template <unsigned kWidth>
using TransposedDescriptor = CoreMatrices<kWidth, true>;

}  // namespace jaxlinalg::cuda

namespace jaxlinalg::emulator {

// The 32 bytes of a row that one product takes.
using Terms = std::array<unsigned, 8>;

inline Terms terms_of(const cuda::SwizzledDescriptor& matrix, int row) {
  Terms terms;
  for (int i = 0; i < 2; ++i) {
    const auto place =
        reinterpret_cast<std::uintptr_t>(matrix.start + row * cuda::kSwizzleBytes + 16 * i);
    std::memcpy(&terms[4 * i],
                reinterpret_cast<const void*>(place ^ place / cuda::kSwizzleBytes % 8 * 16), 16);
  }
  return terms;
}

template <unsigned kWidth>
Terms terms_of(const cuda::UnswizzledDescriptor<kWidth>& matrix, int row) {
  Terms terms;
  const char* const start = matrix.start + row / 8 * 16 * kWidth + row % 8 * 16;
  for (int i = 0; i < 2; ++i) std::memcpy(&terms[4 * i], start + 128 * i, 16);
  return terms;
}

template <unsigned kWidth>
Terms terms_of(const cuda::TransposedDescriptor<kWidth>& matrix, int row) {
  std::array<std::uint16_t, 16> halves;
  const char* const start = matrix.start + row / 8 * 128 + row % 8 * 2;
  for (int k = 0; k < 16; ++k) std::memcpy(&halves[k], start + k / 8 * 16 * kWidth + k % 8 * 16, 2);
  return std::bit_cast<Terms>(halves);
}

// Truncates as the tensor cores do. left(r) gives the terms of the lane's row r, and `dot` the
// product of two words.
template <int kGroups, class Left, class Right, class Dot>
void defer_truncated(float (&c)[kGroups][4], Left left, Right b, bool accumulate, Dot dot) {
  own_products().open.push_back([=, &c] {
    const Terms rows[2] = {left(0), left(1)};
    for (int i = 0; i < 2 * kGroups; ++i) {
      const Terms column = terms_of(b, i / 2 * 8 + cuda::threadIdx.x % 4 * 2 + i % 2);
      for (int r = 0; r < 2; ++r) {
        float& result = c[i / 2][2 * r + i % 2];
        double sum = accumulate ? result : 0;
        for (int k = 0; k < 8; ++k) sum += dot(rows[r][k], column[k]);
        result = static_cast<float>(sum);
        if (std::isfinite(result) && std::fabs(result) > std::fabs(sum))
          result = std::nextafter(result, 0.0f);
      }
    }
  });
}

// The lane's two rows of a left factor in registers.
inline auto rows_of(const unsigned (&a)[4]) {
  std::array<Terms, 2> rows;
  for (int r = 0; r < 2; ++r) {
    const std::uint64_t* all = warp_exchange(std::uint64_t{a[r + 2]} << 32 | a[r]);
    for (int k = 0; k < 8; ++k)
      rows[r][k] = all[cuda::threadIdx.x % cuda::kWarp / 4 * 4 + k % 4] >> k / 4 * 32;
  }
  return [rows](int r) { return rows[r]; };
}

inline auto dot_of_halves() {
  static const auto values = [] {
    std::vector<double> all(1 << 16);
    for (unsigned bits = 0; bits < all.size(); ++bits) all[bits] = from_half(bits);
    return all;
  }();
  return [](unsigned x, unsigned y) {
    return values[x & 0xffff] * values[y & 0xffff] + values[x >> 16] * values[y >> 16];
  };
}

}  // namespace jaxlinalg::emulator

namespace jaxlinalg::cuda {

inline void wgmma_tf32(float (&c)[16][4], const unsigned (&a)[4], SwizzledDescriptor b,
                       bool accumulate) {
  emulator::defer_truncated(c, emulator::rows_of(a), b, accumulate, [](unsigned x, unsigned y) {
    return double{std::bit_cast<float>(x >> 13 << 13)} * std::bit_cast<float>(y >> 13 << 13);
  });
}

template <int kGroups, class Descriptor>
void wgmma_f16(float (&c)[kGroups][4], Descriptor a, Descriptor b, bool accumulate) {
  const int row = threadIdx.x % kWarpgroup / kWarp * 16 + threadIdx.x % kWarp / 4;
  emulator::defer_truncated(
      c, [=](int r) { return emulator::terms_of(a, row + 8 * r); }, b, accumulate,
      emulator::dot_of_halves());
}

template <class Descriptor>
void wgmma_f16(float (&c)[16][4], const unsigned (&a)[4], Descriptor b, bool accumulate) {
  emulator::defer_truncated(c, emulator::rows_of(a), b, accumulate, emulator::dot_of_halves());
}

template <unsigned kWidth>
void wgmma_f16_transposed(float (&c)[8][4], const unsigned (&a)[4], TransposedDescriptor<kWidth> b,
                          bool accumulate) {
  emulator::defer_truncated(c, emulator::rows_of(a), b, accumulate, emulator::dot_of_halves());
}

inline void fence_operand(unsigned (&)[4]) {}

}  // namespace jaxlinalg::cuda
