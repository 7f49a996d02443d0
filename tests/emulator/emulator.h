// Runs CUDA kernels on the host, with a fiber for each thread.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

namespace jaxlinalg::emulator {

// Sets the order in which warps and lanes run, and the card: its row of cards.h, with this much
// shared memory for each block unless that is zero.
// A route named `preferred_route` runs wherever it can, whatever the sizes that it is meant for.
// Without `cooperative_launches` it refuses them, as a graph's conditional body does under MPS.
void configure(bool reverse_order, int capability, std::size_t shared_bytes,
               const std::string& preferred_route, int multiprocessors, bool cooperative_launches);

// How many all blocks have passed so far. It measures a kernel's rounds, which a timer could not.
std::uint64_t block_barriers();

// How many there have been of kernels whose name, with its template arguments, contains `part`.
std::uint64_t launches(const std::string& part);

}  // namespace jaxlinalg::emulator
