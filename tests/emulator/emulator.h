// Runs CUDA kernels on the host, one block at a time, with a fiber for each thread.
#pragma once

#include <cstddef>

namespace jaxlinalg::emulator {

// Sets the order in which warps and lanes run, and the emulated card's shared memory per block.
void configure(bool reverse_order, std::size_t shared_bytes);

}  // namespace jaxlinalg::emulator
