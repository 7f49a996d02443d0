# Adds the kernels and their launchers to `target`. Each operation's routes are compiled once for
# each scalar, which keeps the translation units small. `suffix` picks the compiler: cu or cpp.
function(jaxlinalg_add_kernels target suffix)
  set(kernels ${CMAKE_CURRENT_FUNCTION_LIST_DIR})
  foreach(operation cholesky eigh gemm qr solve)
    foreach(scalar float double Complex64 Complex128)
      set(unit ${CMAKE_CURRENT_BINARY_DIR}/${operation}_${scalar}.${suffix})
      file(CONFIGURE OUTPUT ${unit} CONTENT
           "#define JAXLINALG_SCALAR ${scalar}\n#include \"cuda/${operation}/routes.cu\"\n")
      target_sources(${target} PRIVATE ${unit})
    endforeach()
  endforeach()
  set(nn_sources
    nn/attention/routes.cu
    nn/delta/carry.cu
    nn/delta/delta_scan.cu
    nn/delta/gated_delta_net.cu
    nn/rms_norm.cu
    nn/argmax.cu
    nn/fourier_features.cu
    nn/gelu.cu
    nn/kv_append.cu
    nn/qkv_norm_rope_cache.cu
    nn/quantize_q8_1.cu
    nn/rope.cu
    nn/softmax.cu
    nn/weighted_sum.cu
  )
  foreach(source ${nn_sources})
    string(MAKE_C_IDENTIFIER ${source} name)
    set(unit ${CMAKE_CURRENT_BINARY_DIR}/${name}.${suffix})
    file(CONFIGURE OUTPUT ${unit} CONTENT "#include \"cuda/${source}\"\n")
    target_sources(${target} PRIVATE ${unit})
  endforeach()
  target_sources(${target} PRIVATE ${kernels}/launchers.cpp)
  target_include_directories(${target} PUBLIC ${kernels}/..)
  set_target_properties(
    ${target} PROPERTIES POSITION_INDEPENDENT_CODE ON CXX_STANDARD 20 CUDA_STANDARD 20
                         CXX_VISIBILITY_PRESET hidden CUDA_VISIBILITY_PRESET hidden)
endfunction()
