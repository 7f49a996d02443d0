// Stands in for cuda/common/mma.cuh, with the same layout, and truncates as the tensor cores do.
#pragma once

#include <array>

#include "cuda/common/platform.cuh"

namespace jaxlinalg::emulator {

inline std::uint16_t to_half(float x) {
  const unsigned sign = std::signbit(x) ? 0x8000 : 0;
  if (std::isnan(x)) return 0x7fff;
  if (std::fabs(x) >= 65520) return sign | 0x7c00;
  const int exponent = std::max(x == 0 ? -14 : std::ilogb(x), -14);
  const auto steps = static_cast<unsigned>(std::nearbyint(std::ldexp(std::fabs(x), 10 - exponent)));
  return sign | (((exponent + 14) << 10) + steps);
}

inline float from_half(unsigned bits) {
  const unsigned size = bits & 0x7fff;
  const float value = size > 0x7c00    ? std::numeric_limits<float>::quiet_NaN()
                      : size == 0x7c00 ? std::numeric_limits<float>::infinity()
                      : size < 0x400   ? size * 0x1p-24f
                                       : std::bit_cast<float>((size + (112 << 10)) << 13);
  return bits & 0x8000 ? -value : value;
}

// `decode` turns a lane's two words of one row into an array of numbers.
template <class R, class Word, class Decode>
void mma(R (&c)[4], const Word* top, const Word* bottom, const Word* right, Decode decode) {
  using Row = decltype(decode(top));
  const Row own[3] = {decode(top), decode(bottom), decode(right)};
  const Row* rows[cuda::kWarp];
  std::memcpy(rows, warp_exchange(reinterpret_cast<std::uintptr_t>(own)), sizeof rows);
  const int g = cuda::threadIdx.x % cuda::kWarp / 4, t = cuda::threadIdx.x % 4;
  for (int i = 0; i < 4; ++i) {
    double sum = c[i];
    for (int part = 0; part < 4; ++part) {
      const Row &x = rows[4 * g + part][i / 2], &y = rows[4 * (2 * t + i % 2) + part][2];
      for (std::size_t k = 0; k < x.size(); ++k) sum += x[k] * y[k];
    }
    c[i] = static_cast<R>(sum);
    // An overflow is infinite all the same: see test_an_overflow_inside_a_product_shows.
    if (std::isfinite(c[i]) && std::fabs(c[i]) > std::fabs(sum)) c[i] = std::nextafter(c[i], R(0));
  }
  warp_exchange(0);
}

}  // namespace jaxlinalg::emulator

namespace jaxlinalg::cuda {

inline void mma_tf32(float (&c)[4], const unsigned* top, const unsigned* bottom,
                     const unsigned* right) {
  emulator::mma(c, top, bottom, right, [](const unsigned* words) {
    return std::array<double, 2>{std::bit_cast<float>(words[0] >> 13 << 13),
                                 std::bit_cast<float>(words[1] >> 13 << 13)};
  });
}

inline void mma_half(float (&c)[4], const unsigned* top, const unsigned* bottom,
                     const unsigned* right) {
  emulator::mma(c, top, bottom, right, [](const unsigned* words) {
    using emulator::from_half;
    return std::array<double, 4>{from_half(words[0]), from_half(words[0] >> 16),
                                 from_half(words[1]), from_half(words[1] >> 16)};
  });
}

inline void mma_half(float (&c)[4], unsigned top, unsigned bottom, unsigned right) {
  const unsigned words[3][2] = {{top}, {bottom}, {right}};
  mma_half(c, words[0], words[1], words[2]);
}

inline void mma_double(double (&c)[4], const double* top, const double* bottom,
                       const double* right) {
  emulator::mma(c, top, bottom, right,
                [](const double* words) { return std::array{words[0], words[1]}; });
}

inline double flip_sign(double x) { return -x; }

inline void ldmatrix_x4(const unsigned* address, unsigned& first, unsigned& second, unsigned& third,
                        unsigned& fourth) {
  const std::uint64_t* addresses =
      emulator::warp_exchange(reinterpret_cast<std::uintptr_t>(address));
  const int lane = threadIdx.x % kWarp;
  int array = 0;
  for (unsigned* word : {&first, &second, &third, &fourth}) {
    *word = reinterpret_cast<const unsigned*>(addresses[8 * array++ + lane / 4])[lane % 4];
  }
}

inline void ldmatrix_x4_trans(const unsigned* address, unsigned& first, unsigned& second,
                              unsigned& third, unsigned& fourth) {
  if (reinterpret_cast<std::uintptr_t>(address) % 16 != 0) __builtin_trap();
  const std::uint64_t* rows = emulator::warp_exchange(reinterpret_cast<std::uintptr_t>(address));
  const int g = threadIdx.x % kWarp / 4, t = threadIdx.x % 4;
  const auto entry = [&](int row) -> unsigned {
    return reinterpret_cast<const std::uint16_t*>(rows[row])[g];
  };
  int row = 2 * t;
  for (unsigned* word : {&first, &second, &third, &fourth}) {
    *word = entry(row) | entry(row + 1) << 16;
    row += 8;
  }
}

inline unsigned pack_halves(float first, float second) {
  return emulator::to_half(first) | unsigned{emulator::to_half(second)} << 16;
}

inline float first_half(unsigned word) { return emulator::from_half(word); }
inline float second_half(unsigned word) { return emulator::from_half(word >> 16); }

inline void unpack_halves(unsigned word, float& first, float& second) {
  first = first_half(word);
  second = second_half(word);
}

inline unsigned take_halves(float& first, float& second) {
  const unsigned word = pack_halves(first, second);
  first -= first_half(word);
  second -= second_half(word);
  return word;
}

}  // namespace jaxlinalg::cuda
