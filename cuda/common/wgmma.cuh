// wgmma: Hopper's asynchronous products of 64 rows, by a warpgroup of four adjacent warps. Their
// sums are truncated, not rounded. tests/emulator/ replaces this header.
//
// Each warp holds 16 rows of the result, in the layout of mma.cuh: [group of 8 columns][4].
#pragma once

#include <cuda/ptx>

#include "cuda/common/swizzle.cuh"

namespace jaxlinalg::cuda {

constexpr int kWarpgroup = 4 * kWarp;

// Whether the code being compiled may use wgmma.
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
constexpr bool kHasWgmma = true;
#else
constexpr bool kHasWgmma = false;
#endif

// Skips less than kSwizzleAlignment bytes. A whole warp calls it. Without the shuffle, ptxas would
// work the address out again in every loop, from a special register that is slow to read.
__device__ __forceinline__ char* aligned_shared_memory() {
  const auto address = static_cast<unsigned>(__cvta_generic_to_shared(shared_memory()));
  const unsigned aligned = shuffle(address + (0u - address) % kSwizzleAlignment, 0, kWarp);
  return static_cast<char*>(__cvta_shared_to_generic(aligned));
}

// wgmma's descriptor of an operand in shared memory: where it starts, and the bytes from one of its
// blocks to the next along the rows and down the columns.
template <unsigned kAlong, unsigned kDown, bool kSwizzled>
struct MatrixDescriptor {
  unsigned low;  // of the descriptor

  __device__ __forceinline__ explicit MatrixDescriptor(const void* start)
      : low(kAlong / 16 << 16 |
            static_cast<unsigned>(__cvta_generic_to_shared(start)) % (1 << 18) / 16) {}

  __device__ __forceinline__ MatrixDescriptor operator+(int bytes) const {
    MatrixDescriptor moved = *this;
    moved.low += bytes / 16;
    return moved;
  }

  // The top bits choose the 128-byte swizzle.
  __device__ __forceinline__ std::uint64_t descriptor() const {
    return std::uint64_t{unsigned{kSwizzled} << 30 | kDown / 16} << 32 | low;
  }
};

// A place in a panel, in a row that is a multiple of 8, as if there were no swizzle.
using SwizzledDescriptor = MatrixDescriptor<kSwizzleAlignment, kSwizzleAlignment, true>;

// Rows of kWidth halves in shared memory, as core matrices of 8 x 8:
// [row / 8][column / 8][row % 8][column % 8].
template <unsigned kWidth>
using UnswizzledDescriptor = MatrixDescriptor<128, 16 * kWidth, false>;

// The transpose of that, which only `wgmma_f16_transposed` reads.
template <unsigned kWidth>
using TransposedDescriptor = MatrixDescriptor<16 * kWidth, 128, false>;

// A group of products lies between these two. Its registers must not be touched until it has been
// waited for, and `fence_operand` has followed.
__device__ __forceinline__ void wgmma_fence() {
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

__device__ __forceinline__ void wgmma_commit() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

template <int kPending>
__device__ __forceinline__ void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

// Keeps the compiler from moving work on these registers past this point.
template <int kGroups>
__device__ __forceinline__ void fence_operand(float (&c)[kGroups][4]) {
#pragma unroll
  for (int i = 0; i < 4 * kGroups; ++i) asm volatile("" : "+f"(c[i / 4][i % 4])::"memory");
}

__device__ __forceinline__ void fence_operand(unsigned (&a)[4]) {
  asm volatile("" : "+r"(a[0]), "+r"(a[1]), "+r"(a[2]), "+r"(a[3])::"memory");
}

#define JAXLINALG_GROUP(c, j) "+f"(c[j][0]), "+f"(c[j][1]), "+f"(c[j][2]), "+f"(c[j][3])
#define JAXLINALG_EIGHT_GROUPS(c, j)                                                   \
  JAXLINALG_GROUP(c, j), JAXLINALG_GROUP(c, j + 1), JAXLINALG_GROUP(c, j + 2),         \
      JAXLINALG_GROUP(c, j + 3), JAXLINALG_GROUP(c, j + 4), JAXLINALG_GROUP(c, j + 5), \
      JAXLINALG_GROUP(c, j + 6), JAXLINALG_GROUP(c, j + 7)
#define JAXLINALG_FIRST_32                                                                     \
  "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17,%18,%19,%20,%21,%22,%23,%24," \
  "%25,%26,%27,%28,%29,%30,%31"
#define JAXLINALG_FIRST_64                                                                    \
  JAXLINALG_FIRST_32                                                                          \
  ",%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47,%48,%49,%50,%51,%52,%53," \
  "%54,%55,%56,%57,%58,%59,%60,%61,%62,%63"

// c = [c +] a b^T, for 64 or 128 rows of b and a depth of 16.
template <int kGroups>
__device__ __forceinline__ void wgmma_bf16(float (&c)[kGroups][4], SwizzledDescriptor a,
                                           SwizzledDescriptor b, bool accumulate) {
  static_assert(kGroups == 8 || kGroups == 16);
  if constexpr (kGroups == 8) {
    asm volatile(
        "{.reg .pred p; setp.ne.b32 p, %34, 0;"
        "wgmma.mma_async.sync.aligned.m64n64k16.f32.bf16.bf16 {" JAXLINALG_FIRST_32
        "}, %32, %33, p, 1, 1, 0, 0;}"
        : JAXLINALG_EIGHT_GROUPS(c, 0)
        : "l"(a.descriptor()), "l"(b.descriptor()), "r"(int{accumulate}));
  } else {
    asm volatile(
        "{.reg .pred p; setp.ne.b32 p, %66, 0;"
        "wgmma.mma_async.sync.aligned.m64n128k16.f32.bf16.bf16 {" JAXLINALG_FIRST_64
        "}, %64, %65, p, 1, 1, 0, 0;}"
        : JAXLINALG_EIGHT_GROUPS(c, 0), JAXLINALG_EIGHT_GROUPS(c, 8)
        : "l"(a.descriptor()), "l"(b.descriptor()), "r"(int{accumulate}));
  }
}

// Eight groups of c += a b, where a is two top words and two bottom words, and b 16 whole rows.
__device__ __forceinline__ void wgmma_bf16(float (*c)[4], const unsigned (&a)[4],
                                           SwizzledDescriptor b) {
  asm volatile("wgmma.mma_async.sync.aligned.m64n64k16.f32.bf16.bf16 {" JAXLINALG_FIRST_32
               "}, {%32,%33,%34,%35}, %36, 1, 1, 1, 1;"
               : JAXLINALG_EIGHT_GROUPS(c, 0)
               : "r"(a[0]), "r"(a[2]), "r"(a[1]), "r"(a[3]), "l"(b.descriptor()));
}

// c = [c +] a b^T in TF32, for 128 rows of b and a depth of 8. Lane 4g + t brings rows g and g + 8
// of its warp's part of a, at depth t and then at depth t + 4.
__device__ __forceinline__ void wgmma_tf32(float (&c)[16][4], const unsigned (&a)[4],
                                           SwizzledDescriptor b, bool accumulate) {
  asm volatile(
      "{.reg .pred p; setp.ne.b32 p, %69, 0;"
      "wgmma.mma_async.sync.aligned.m64n128k8.f32.tf32.tf32 {" JAXLINALG_FIRST_64
      "}, {%64,%65,%66,%67}, %68, p, 1, 1;}"
      : JAXLINALG_EIGHT_GROUPS(c, 0), JAXLINALG_EIGHT_GROUPS(c, 8)
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b.descriptor()), "r"(int{accumulate}));
}

// c = [c +] a b^T, for 128 rows of b and a depth of 16.
template <class Descriptor>
__device__ __forceinline__ void wgmma_f16(float (&c)[16][4], Descriptor a, Descriptor b,
                                          bool accumulate) {
  asm volatile(
      "{.reg .pred p; setp.ne.b32 p, %66, 0;"
      "wgmma.mma_async.sync.aligned.m64n128k16.f32.f16.f16 {" JAXLINALG_FIRST_64
      "}, %64, %65, p, 1, 1, 0, 0;}"
      : JAXLINALG_EIGHT_GROUPS(c, 0), JAXLINALG_EIGHT_GROUPS(c, 8)
      : "l"(a.descriptor()), "l"(b.descriptor()), "r"(int{accumulate}));
}

// The same for 64 rows of b.
template <class Descriptor>
__device__ __forceinline__ void wgmma_f16(float (&c)[8][4], Descriptor a, Descriptor b,
                                          bool accumulate) {
  asm volatile(
      "{.reg .pred p; setp.ne.b32 p, %34, 0;"
      "wgmma.mma_async.sync.aligned.m64n64k16.f32.f16.f16 {" JAXLINALG_FIRST_32
      "}, %32, %33, p, 1, 1, 0, 0;}"
      : JAXLINALG_EIGHT_GROUPS(c, 0)
      : "l"(a.descriptor()), "l"(b.descriptor()), "r"(int{accumulate}));
}

// For 128 rows of b, with a from registers. Lane 4g + t brings the pairs of halves that wgmma_tf32
// would take as single numbers.
template <class Descriptor>
__device__ __forceinline__ void wgmma_f16(float (&c)[16][4], const unsigned (&a)[4], Descriptor b,
                                          bool accumulate) {
  asm volatile(
      "{.reg .pred p; setp.ne.b32 p, %69, 0;"
      "wgmma.mma_async.sync.aligned.m64n128k16.f32.f16.f16 {" JAXLINALG_FIRST_64
      "}, {%64,%65,%66,%67}, %68, p, 1, 1, 0;}"
      : JAXLINALG_EIGHT_GROUPS(c, 0), JAXLINALG_EIGHT_GROUPS(c, 8)
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b.descriptor()), "r"(int{accumulate}));
}

// The same for 64 rows of b, which lie in columns.
template <class Descriptor>
__device__ __forceinline__ void wgmma_f16_transposed(float (&c)[8][4], const unsigned (&a)[4],
                                                     Descriptor b, bool accumulate) {
  asm volatile(
      "{.reg .pred p; setp.ne.b32 p, %37, 0;"
      "wgmma.mma_async.sync.aligned.m64n64k16.f32.f16.f16 {" JAXLINALG_FIRST_32
      "}, {%32,%33,%34,%35}, %36, p, 1, 1, 1;}"
      : JAXLINALG_EIGHT_GROUPS(c, 0)
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b.descriptor()), "r"(int{accumulate}));
}

#undef JAXLINALG_FIRST_64
#undef JAXLINALG_FIRST_32
#undef JAXLINALG_EIGHT_GROUPS
#undef JAXLINALG_GROUP

}  // namespace jaxlinalg::cuda
