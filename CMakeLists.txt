cmake_minimum_required(VERSION 3.25)
project(jaxlinalg LANGUAGES CXX)

set(cuda_default AUTO)
if(NOT "$ENV{JAXLINALG_CUDA}" STREQUAL "")
  set(cuda_default $ENV{JAXLINALG_CUDA})
endif()
set(JAXLINALG_CUDA ${cuda_default} CACHE STRING
    "Build the CUDA back end: ON, OFF, AUTO (if nvcc is found) or WHEELS (with NVIDIA's wheels)")
string(TOUPPER "${JAXLINALG_CUDA}" JAXLINALG_CUDA)
if(NOT JAXLINALG_CUDA MATCHES "^(AUTO|WHEELS|ON|OFF|TRUE|FALSE|YES|NO|1|0)$")
  message(FATAL_ERROR "JAXLINALG_CUDA needs ON, OFF, AUTO or WHEELS; got '${JAXLINALG_CUDA}'")
endif()
option(JAXLINALG_EMULATOR "Build what only tests need: the emulator and the product kernel" OFF)
set(JAXLINALG_HEADERS_PYTHON "" CACHE FILEPATH
    "The Python whose jaxlib and apache-tvm-ffi give the headers, if not the target one")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
# The CUDA and emulator modules define the same symbols, and may share a process.
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CUDA_RUNTIME_LIBRARY Static)
include_directories(${PROJECT_SOURCE_DIR})

find_package(Threads REQUIRED)
# From Python 3.12 on, a build by pip asks for the stable ABI.
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})

function(find_python_package result python package)
  execute_process(
    COMMAND ${python} -c
            "import importlib.util as u; print(u.find_spec('${package}').submodule_search_locations[0])"
    OUTPUT_VARIABLE directory OUTPUT_STRIP_TRAILING_WHITESPACE RESULT_VARIABLE failed ERROR_QUIET)
  if(failed)
    message(FATAL_ERROR "${python} cannot import ${package}: see build-system in pyproject.toml")
  endif()
  set(${result} ${directory} PARENT_SCOPE)
endfunction()

if(NOT JAXLINALG_HEADERS_PYTHON)
  set(JAXLINALG_HEADERS_PYTHON ${Python_EXECUTABLE})
endif()
find_python_package(jaxlib_directory ${JAXLINALG_HEADERS_PYTHON} jaxlib)
find_python_package(dlpack_directory ${JAXLINALG_HEADERS_PYTHON} tvm_ffi)
find_python_package(nanobind_directory ${Python_EXECUTABLE} nanobind)
find_package(nanobind CONFIG REQUIRED PATHS ${nanobind_directory}/cmake NO_DEFAULT_PATH)

# Builds jaxlinalg._<backend> from the shared binding sources and bindings/backends/<backend>.h.
function(add_backend_module backend)
  set(module _${backend})
  nanobind_add_module(${module} STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS
    NB_DOMAIN jaxlinalg_${backend}
    bindings/kernels.cpp bindings/launch.cpp bindings/layouts.cpp bindings/module.cpp
    bindings/xla.cpp bindings/backends/${backend}.cpp)
  target_compile_definitions(${module} PRIVATE
    JAXLINALG_MODULE=${module} JAXLINALG_BACKEND_HEADER="bindings/backends/${backend}.h")
  target_compile_options(${module} PRIVATE -Wall -Wextra)
  target_include_directories(${module} SYSTEM PRIVATE
    ${jaxlib_directory}/include ${dlpack_directory}/include)
  target_link_libraries(${module} PRIVATE ${ARGN})
  if(LINUX)
    # Keeps the static CUDA runtime apart from the frameworks' own.
    target_link_options(${module} PRIVATE LINKER:--exclude-libs,ALL)
  endif()
  install(TARGETS ${module} LIBRARY DESTINATION jaxlinalg)
endfunction()

# Each of these files registers its own kernels.
file(GLOB cpu_bindings CONFIGURE_DEPENDS bindings/ops/*.cpp bindings/ops/cpu/*.cpp)
file(GLOB gpu_bindings CONFIGURE_DEPENDS bindings/ops/*.cpp bindings/ops/gpu/*.cpp bindings/nn/*.cpp)
list(APPEND gpu_bindings bindings/list.cpp bindings/list_launch.cpp)
if(JAXLINALG_EMULATOR)  # a development build
  list(APPEND gpu_bindings tests/product/binding.cpp)
endif()

add_subdirectory(cpu)
add_backend_module(cpu jaxlinalg_cpu)
target_sources(_cpu PRIVATE ${cpu_bindings})

if(JAXLINALG_CUDA STREQUAL AUTO)
  find_program(JAXLINALG_NVCC nvcc HINTS ENV CUDA_HOME ENV CUDA_PATH PATHS /usr/local/cuda
               PATH_SUFFIXES bin)
  if(NOT CMAKE_CUDA_COMPILER AND NOT DEFINED ENV{CUDACXX})
    if(JAXLINALG_NVCC)
      set(CMAKE_CUDA_COMPILER ${JAXLINALG_NVCC} CACHE FILEPATH "The CUDA compiler" FORCE)
    else()
      message(WARNING "nvcc was not found: building jaxlinalg for the CPU alone. "
                      "For the GPU, set JAXLINALG_CUDA=WHEELS in the environment.")
      set(JAXLINALG_CUDA OFF)
    endif()
  endif()
elseif(JAXLINALG_CUDA STREQUAL WHEELS)
  include(cuda/wheels.cmake)
endif()

if(JAXLINALG_CUDA)
  include(cuda/architectures.cmake)
  enable_language(CUDA)
  if(CMAKE_CUDA_COMPILER_VERSION VERSION_LESS 12.9)
    message(FATAL_ERROR "Found nvcc ${CMAKE_CUDA_COMPILER_VERSION}, and jaxlinalg needs 12.9 or later. "
                        "JAXLINALG_CUDA=WHEELS and `make wheel` fetch one: see docs/install.md.")
  endif()
  if(CMAKE_VERSION VERSION_LESS 3.25.2)  # Debian 12's does not know nvcc's flag for C++20.
    set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
    set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
  endif()
  set(CMAKE_CUDA_STANDARD 20)
  set(CMAKE_CUDA_STANDARD_REQUIRED ON)
  find_package(CUDAToolkit REQUIRED)
  add_subdirectory(cuda)
  add_backend_module(cuda jaxlinalg_cuda CUDA::cudart_static)
  target_sources(_cuda PRIVATE ${gpu_bindings})
endif()

if(JAXLINALG_EMULATOR)
  if(SKBUILD_STATE STREQUAL wheel)
    message(FATAL_ERROR "The emulator is a test tool: build it in an editable install, not a wheel")
  endif()
  add_subdirectory(tests/emulator)
  add_backend_module(emulator jaxlinalg_emulated)
  target_sources(_emulator PRIVATE ${gpu_bindings})
endif()
