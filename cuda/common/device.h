// What the host knows of the card, and the shape of a launch on it.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <string>

#include "core/problem.h"
#include "cuda/common/cards.h"

namespace jaxlinalg::cuda {

constexpr int kWarp = 32;
constexpr int kMaxDevices = 64;

// A card's row of the table, less what the driver withholds, and what the code that runs on it was
// not compiled for. Planning does not know the code.
struct Device : Card {
  int index;
  int multiprocessors;
  int largest_cluster = 1;  // in blocks; not known in planning
  bool partial = false;  // a green context: `multiprocessors` and `largest_cluster` are its share
  // Not in a graph under MPS. The graph may become a conditional body, where they are forbidden.
  bool cooperative_launches = true;

  // How many blocks may wait for each other, if each fills a multiprocessor.
  int coresident_blocks() const { return cooperative_launches ? multiprocessors : largest_cluster; }

  // As if it had only that share of its multiprocessors, but still room for any cluster.
  Device with_share(double share) const {
    Device part = *this;
    part.multiprocessors = std::max(static_cast<int>(share * multiprocessors),
                                    std::min(largest_cluster, multiprocessors));
    return part;
  }

  // About how many clusters run at once, if each block fills a multiprocessor.
  int clusters(std::int64_t blocks) const {
    return std::max(1, tuning->clusters[blocks - 1] * multiprocessors / tuning->clusters[0]);
  }
};

// Throws, with the reason, unless the driver can load the kernels for the current device.
void require_code();

// Must begin each call, with the stream's device current.
void select_stream(Stream stream);

// The device as the stream that this thread selected last has it.
const Device& current_device();

// The current device, or an H100 on a machine that has none. It makes no context.
const Device& planning_device();

inline void require_shared_memory(const Device& device, std::size_t bytes) {
  if (bytes <= device.shared_bytes) return;
  throw Unsupported("this size and dtype need " + std::to_string(bytes) +
                    " bytes of shared memory per block, and the device has " +
                    std::to_string(device.shared_bytes));
}

inline void require_workspace(Workspace workspace, std::size_t bytes) {
  if (workspace.bytes >= bytes && reinterpret_cast<std::uintptr_t>(workspace.data) % 16 == 0)
    return;
  throw std::runtime_error("this device needs a workspace of " + std::to_string(bytes) +
                           " bytes, aligned to 16, and got " + std::to_string(workspace.bytes) +
                           ". If the program was exported, export it again");
}

// Enqueues two jobs that do not depend on each other, so that they may run at once. `urgent` goes
// first, to `stream` itself. What `stream` gets later waits for both.
void fork_join(Stream stream, const std::function<void()>& urgent,
               const std::function<void(Stream)>& other);

// When a grid's blocks start.
enum class Start {
  kInTurn,
  // A programmatic dependent launch: perhaps before the kernel ahead has ended, which hides the
  // launch. The kernel must begin with `await_earlier_kernels`.
  kEarly,
  kCooperative,  // all at once, so that they may wait for each other
};

struct Grid {
  std::int64_t blocks;
  int threads;
  std::size_t shared_bytes;
  Start start = Start::kInTurn;
  int cluster = 1;  // blocks that run at once and reach each other's shared memory

  // The same grid, with each `group` of adjacent blocks running at once.
  Grid coresident(int group, const Device& device) const {
    if (group == 1) return *this;
    if (device.cooperative_launches) return {blocks, threads, shared_bytes, Start::kCooperative};
    return {blocks, threads, shared_bytes, start, group};
  }

  unsigned checked_blocks() const {
    if (blocks > std::numeric_limits<int>::max()) {
      throw Unsupported("the batch needs more than 2^31 - 1 thread blocks");
    }
    return static_cast<unsigned>(blocks);
  }
};

}  // namespace jaxlinalg::cuda
