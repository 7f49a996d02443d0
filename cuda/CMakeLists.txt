include(sources.cmake)

add_library(jaxlinalg_cuda STATIC common/device.cu common/side_stream.cu)
jaxlinalg_add_kernels(jaxlinalg_cuda cu)
