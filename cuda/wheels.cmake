# Takes the CUDA toolkit from NVIDIA's Python wheels, which all unpack into nvidia/cu13.
execute_process(
  COMMAND ${Python_EXECUTABLE} -c "import nvidia.cu13 as wheels; print(*wheels.__path__, sep=';')"
  OUTPUT_VARIABLE wheel_roots OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
find_program(wheel_nvcc nvcc PATHS ${wheel_roots} PATH_SUFFIXES bin NO_DEFAULT_PATH NO_CACHE)
if(NOT wheel_nvcc)
  message(FATAL_ERROR "${Python_EXECUTABLE} has no nvcc among its packages. pip fetches it if "
                      "JAXLINALG_CUDA=WHEELS is in the environment: see docs/install.md.")
endif()
cmake_path(GET wheel_nvcc PARENT_PATH wheel_bin)
cmake_path(GET wheel_bin PARENT_PATH CUDAToolkit_ROOT)

set(CMAKE_CUDA_COMPILER ${wheel_nvcc} CACHE FILEPATH "The CUDA compiler" FORCE)
# nvcc looks in lib64, which the wheels call lib. CMake's tests of the compiler need to link.
set(ENV{LIBRARIES} "-L\"${CUDAToolkit_ROOT}/lib\"")
# FindCUDAToolkit wants libcudart.so, a link that a wheel cannot hold.
set(CUDA_CUDART ${CUDAToolkit_ROOT}/lib/libcudart.so.13 CACHE FILEPATH "" FORCE)
set(CUDA_cudart_LIBRARY ${CUDA_CUDART} CACHE FILEPATH "" FORCE)
set(CUDA_cudart_static_LIBRARY ${CUDAToolkit_ROOT}/lib/libcudart_static.a CACHE FILEPATH "" FORCE)
