# Adds the kernels and their launchers to `target`. Each family's routes.cu is compiled once for
# each scalar, which keeps the translation units small. `suffix` picks the compiler: cu or cpp.
function(jaxlinalg_add_kernels target suffix)
  set(kernels ${CMAKE_CURRENT_FUNCTION_LIST_DIR})
  file(GLOB tables RELATIVE ${kernels} CONFIGURE_DEPENDS ${kernels}/*/routes.cu)
  foreach(table ${tables})
    get_filename_component(family ${table} DIRECTORY)
    foreach(scalar float double Complex64 Complex128)
      set(unit ${CMAKE_CURRENT_BINARY_DIR}/${family}_${scalar}.${suffix})
      file(CONFIGURE OUTPUT ${unit} CONTENT
           "#define JAXLINALG_SCALAR ${scalar}\n#include \"cuda/${table}\"\n")
      target_sources(${target} PRIVATE ${unit})
    endforeach()
  endforeach()
  file(GLOB_RECURSE sources RELATIVE ${PROJECT_SOURCE_DIR} CONFIGURE_DEPENDS ${kernels}/list/*.cu
       ${kernels}/eigh/half_panels.cu ${kernels}/householder/fused_blocks.cu ${kernels}/idle/*.cu
       ${kernels}/nn/*.cu ${kernels}/tridiagonal/*.cu)
  if(JAXLINALG_EMULATOR)  # a development build
    list(APPEND sources tests/product/launchers.cu)
  endif()
  foreach(source ${sources})
    string(MAKE_C_IDENTIFIER ${source} name)
    set(unit ${CMAKE_CURRENT_BINARY_DIR}/${name}.${suffix})
    file(CONFIGURE OUTPUT ${unit} CONTENT "#include \"${source}\"\n")
    target_sources(${target} PRIVATE ${unit})
  endforeach()
  file(GLOB launchers CONFIGURE_DEPENDS ${kernels}/*/launchers.cpp)
  target_sources(${target} PRIVATE ${launchers} ${kernels}/common/tuning.cpp)
  target_include_directories(${target} PUBLIC ${kernels}/..)
  set_target_properties(
    ${target} PROPERTIES POSITION_INDEPENDENT_CODE ON CXX_STANDARD 20 CUDA_STANDARD 20
                         CXX_VISIBILITY_PRESET hidden CUDA_VISIBILITY_PRESET hidden)
endfunction()
