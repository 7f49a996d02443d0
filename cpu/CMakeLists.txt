add_library(jaxlinalg_cpu STATIC
  cholesky.cpp eigh.cpp lapack.cpp parallel.cpp product.cpp qr.cpp solve.cpp)
target_compile_options(jaxlinalg_cpu PRIVATE -Wall -Wextra)
target_link_libraries(jaxlinalg_cpu PUBLIC Threads::Threads)
