include(../../cuda/sources.cmake)

add_library(jaxlinalg_emulated STATIC emulator.cpp)
jaxlinalg_add_kernels(jaxlinalg_emulated cpp)
# This folder's cuda/common/platform.cuh must be found before the real one.
target_include_directories(jaxlinalg_emulated BEFORE PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
# A misaligned access or an index beyond an array traps. Fortified longjmp refuses to change stacks.
target_compile_options(
  jaxlinalg_emulated
  PRIVATE -O1 -fno-strict-aliasing -Wno-unknown-pragmas -Wno-psabi -U_FORTIFY_SOURCE
          -fsanitize=alignment,bounds -fsanitize-undefined-trap-on-error)
