#include "cpu/lapack.h"

namespace jaxlinalg::cpu {

void load_lapack(const std::function<void*(const std::string&)>& find) {
  const auto load_type = [&]<typename T>(T, const std::string& prefix) {
    const auto load = [&]<typename Routine>(Routine& routine, const char* name) {
      routine = reinterpret_cast<Routine>(find(prefix + name));
    };
    load(Lapack<T>::potrf, "potrf");
    load(Lapack<T>::geqrf, "geqrf");
    load(Lapack<T>::ungqr, kIsComplex<T> ? "ungqr" : "orgqr");
    load(Lapack<T>::trsm, "trsm");
    if constexpr (kIsComplex<T>) {
      load(Lapack<T>::heevd, "heevd");
    } else {
      load(Lapack<T>::syevd, "syevd");
    }
  };
  load_type(float(), "s");
  load_type(double(), "d");
  load_type(std::complex<float>(), "c");
  load_type(std::complex<double>(), "z");
}

}  // namespace jaxlinalg::cpu
