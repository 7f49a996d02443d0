// The LAPACK and BLAS routines in use, found at run time so that the package links no LAPACK of its
// own.
#pragma once

#include <bit>
#include <functional>
#include <string>

#include "cpu/scalar.h"

namespace jaxlinalg::cpu {

// LAPACK's integers have 32 or 64 bits, depending on its build. They are all passed by address,
// and on a little-endian machine the address of a 64-bit integer below 2^31 serves for both, if
// an integer that LAPACK writes starts as zero.
static_assert(std::endian::native == std::endian::little);

template <typename T>
struct Lapack {
  using In = const Index*;
  using Flag = const char*;

  static inline void (*potrf)(Flag uplo, In n, T* a, In lda, Index* info);
  static inline void (*geqrf)(In m, In n, T* a, In lda, T* tau, T* work, In lwork, Index* info);
  // orgqr for real types
  static inline void (*ungqr)(In m, In n, In k, T* a, In lda, const T* tau, T* work, In lwork,
                              Index* info);
  static inline void (*trsm)(Flag side, Flag uplo, Flag trans, Flag diag, In m, In n,
                             const T* alpha, const T* a, In lda, T* b, In ldb);
  // Real types only
  static inline void (*syevd)(Flag jobz, Flag uplo, In n, T* a, In lda, T* w, T* work, In lwork,
                              Index* iwork, In liwork, Index* info);
  // Complex types only
  static inline void (*heevd)(Flag jobz, Flag uplo, In n, T* a, In lda, Real<T>* w, T* work,
                              In lwork, Real<T>* rwork, In lrwork, Index* iwork, In liwork,
                              Index* info);
};

// Columns of workspace for the blocked routines: at least the block size that LAPACK chooses.
// Its workspace queries answer in floating point, which rounds large sizes down.
constexpr Index kLapackBlock = 64;

// `find` gives the address of the routine with a name such as "dpotrf".
void load_lapack(const std::function<void*(const std::string&)>& find);

}  // namespace jaxlinalg::cpu
