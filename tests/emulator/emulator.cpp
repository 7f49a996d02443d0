// A warp runs for as long as it can before the next one starts, so a missing barrier shows in one
// of the two orders. Blocks run one at a time unless launched together or in a cluster. Shared
// memory starts as NaN and ends at an inaccessible page.
#include "tests/emulator/emulator.h"

#include <setjmp.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <deque>
#include <map>
#include <mutex>
#include <span>
#include <stdexcept>
#include <vector>

#include "core/list.h"
#include "cuda/common/nvtx.h"
#include "cuda/common/platform.cuh"
#include "cuda/common/preference.h"

namespace jaxlinalg::emulator {
namespace {

using cuda::kWarp;

constexpr int kMostThreads = 1024, kProcessors = 4;
constexpr cuda::Card kHopper = cuda::card_of(90);
constexpr int kPoison = 0xff;  // NaN in every floating type
constexpr std::size_t kStackBytes = 256 << 10, kArenaBytes = 1 << 20, kGuardBytes = 64 << 10;

// Memory with a guard on each side. It lasts as long as the process.
char* guarded_memory(std::size_t bytes) {
  void* all = mmap(nullptr, bytes + 2 * kGuardBytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  char* inner = static_cast<char*>(all) + kGuardBytes;
  if (all == MAP_FAILED || mprotect(inner, bytes, PROT_READ | PROT_WRITE) != 0)
    throw std::bad_alloc();
  return inner;
}

struct Barrier {
  int arrived = 0;
  unsigned passed = 0;  // how often it has opened
};

struct Copy {
  void* target;
  const void* source;
  std::size_t bytes, read;
  int group;
};

struct Fiber {
  jmp_buf context;
  bool finished;
  const Barrier* awaited;
  unsigned passed_before;
  std::vector<Copy> copies;
  int closed_groups = 0;

  bool can_run() const { return !finished && (!awaited || awaited->passed != passed_before); }
};

// A fast thread may bring its next word before a slow one has read the last: hence two sets.
struct Warp {
  Barrier barrier;
  std::uint64_t words[2][kWarp];
};

// A multiprocessor, with room for one block.
struct Processor {
  char* arena = guarded_memory(kArenaBytes);
  char* shared = nullptr;
  unsigned block = 0;
  std::deque<Fiber> fibers;
  char* stacks[kMostThreads] = {};
  Warp warps[kMostThreads / kWarp];
  Barrier barrier;
  bool votes[2];
};

struct Machine {
  std::mutex mutex;
  bool reverse_order = false;
  std::string preferred_route;
  cuda::Device device{kHopper, 0, kProcessors, cuda::kLargestCluster};
  const std::function<void()>* kernel = nullptr;
  int threads = 0;
  jmp_buf scheduler;
  Processor processors[cuda::kLargestCluster];
  Processor* active = nullptr;
  int cluster = 1;
  bool awaited_earlier_kernels = false;
  Barrier news, cluster_barrier;
  std::uint64_t block_barriers = 0;
  std::map<std::string_view, std::uint64_t> launches;
} machine;

Fiber& current() { return machine.active->fibers[cuda::threadIdx.x]; }

// swapcontext would make a system call at every switch.
[[gnu::noinline]] void yield() {
  if (!_setjmp(current().context)) _longjmp(machine.scheduler, 1);
}

[[gnu::noinline]] void resume(int thread) {
  cuda::threadIdx.x = thread;
  if (!_setjmp(machine.scheduler)) _longjmp(current().context, 1);
}

// A fiber is reused for every block. One that a deadlock abandoned is started afresh.
[[gnu::noinline]] void start_fiber(int thread) {
  char*& stack = machine.active->stacks[thread];
  if (!stack) stack = guarded_memory(kStackBytes);
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {.ss_sp = stack, .ss_flags = 0, .ss_size = kStackBytes};
  void (*const body)() = [] {
    while (true) {
      yield();
      (*machine.kernel)();
      current().finished = true;
    }
  };
  makecontext(&context, body, 0);
  cuda::threadIdx.x = thread;
  if (!_setjmp(machine.scheduler)) setcontext(&context);
}

void wait_for(const Barrier& barrier, unsigned passed_before) {
  current().awaited = &barrier;
  current().passed_before = passed_before;
  yield();
}

void arrive_and_wait(Barrier& barrier, int parties) {
  const unsigned passed_before = barrier.passed;
  if (++barrier.arrived == parties) barrier = {0, passed_before + 1};
  wait_for(barrier, passed_before);
}

int in_order(int turn, int count) { return machine.reverse_order ? count - 1 - turn : turn; }

void start_block(Processor& processor, unsigned block, std::size_t shared_bytes) {
  machine.active = &processor;
  processor.block = block;
  processor.shared = processor.arena + (kArenaBytes - shared_bytes) / 16 * 16;
  std::memset(processor.shared, kPoison, shared_bytes);
  processor.barrier = {};
  for (Warp& warp : processor.warps) warp.barrier = {};
  for (int thread = 0; thread < machine.threads; ++thread) {
    if (thread == std::ssize(processor.fibers)) {
      processor.fibers.emplace_back();
      start_fiber(thread);
    }
    processor.fibers[thread].finished = false;
    processor.fibers[thread].awaited = nullptr;
    processor.fibers[thread].copies.clear();
  }
}

bool advance_warp(int warp) {
  bool moved = false;
  for (int turn = 0; turn < kWarp; ++turn) {
    const int thread = warp * kWarp + in_order(turn, kWarp);
    if (!machine.active->fibers[thread].can_run()) continue;
    resume(thread);
    moved = true;
  }
  return moved;
}

bool advance_block(Processor& processor) {
  machine.active = &processor;
  cuda::blockIdx.x = processor.block;
  const int warps = machine.threads / kWarp;
  bool moved = false;
  for (int turn = 0; turn < warps; ++turn) {
    while (advance_warp(in_order(turn, warps))) moved = true;
  }
  return moved;
}

void finish_blocks(std::span<Processor> busy) {
  for (bool moved = true; moved;) {
    moved = false;
    for (Processor& processor : busy) {
      while (advance_block(processor)) moved = true;
    }
  }
  for (const Processor& processor : busy) {
    for (int thread = 0; thread < machine.threads; ++thread) {
      if (processor.fibers[thread].finished) continue;
      for (Processor& abandoned : busy) abandoned.fibers.clear();
      throw std::runtime_error("deadlock: thread " + std::to_string(thread) + " of block " +
                               std::to_string(processor.block) + " waits for one that never comes");
    }
  }
}

}  // namespace

void configure(bool reverse_order, int capability, std::size_t shared_bytes,
               const std::string& preferred_route, int multiprocessors, bool cooperative_launches) {
  if (shared_bytes > kArenaBytes) throw std::invalid_argument("at most 1 MiB of shared memory");
  const std::lock_guard lock(machine.mutex);
  machine.reverse_order = reverse_order;
  static_cast<cuda::Card&>(machine.device) = cuda::card_of(capability);
  if (shared_bytes) machine.device.shared_bytes = shared_bytes;
  // Clusters of more than eight blocks are for the data centre's cards.
  const int largest = capability < 120 ? cuda::kLargestCluster : 8;
  machine.device.largest_cluster = machine.device.has_clusters ? largest : 1;
  machine.preferred_route = preferred_route;
  machine.device.multiprocessors = multiprocessors;
  machine.device.cooperative_launches = cooperative_launches;
}

void run_grid(const char* name, const cuda::Grid& grid, const std::function<void()>& kernel) {
  const std::lock_guard lock(machine.mutex);
  ++machine.launches[name];
  cuda::require_shared_memory(machine.device, grid.shared_bytes);
  const bool together = grid.start == cuda::Start::kCooperative;
  const int room = machine.device.cooperative_launches
                       ? std::min(machine.device.multiprocessors, cuda::kLargestCluster)
                       : 0;
  if (grid.blocks < 1 || grid.threads < 1 || grid.threads > kMostThreads || grid.threads % kWarp ||
      (together && grid.blocks > room) || grid.cluster > machine.device.largest_cluster ||
      grid.blocks % grid.cluster) {
    throw std::runtime_error("invalid launch configuration");
  }
  machine.kernel = &kernel;
  machine.threads = cuda::blockDim.x = grid.threads;
  cuda::gridDim.x = grid.checked_blocks();
  const std::span<Processor> busy(machine.processors, together ? grid.blocks : grid.cluster);
  machine.cluster = grid.cluster;
  machine.cluster_barrier = {};
  machine.awaited_earlier_kernels = false;
  for (unsigned turn = 0; turn < cuda::gridDim.x;) {
    for (Processor& processor : busy) {
      start_block(processor, in_order(turn++, cuda::gridDim.x), grid.shared_bytes);
    }
    finish_blocks(busy);
  }
  if (grid.start == cuda::Start::kEarly && !machine.awaited_earlier_kernels)
    throw std::runtime_error("a kernel that starts early does not await the earlier ones");
}

void await_earlier_kernels() { machine.awaited_earlier_kernels = true; }

char* shared_memory() { return machine.active->shared; }

char* shared_memory_of(int block) {
  if (block < 0 || block >= machine.cluster) __builtin_trap();
  return machine.processors[in_order(block, machine.cluster)].shared;
}

void sync_cluster() { arrive_and_wait(machine.cluster_barrier, machine.cluster * machine.threads); }

std::uint64_t block_barriers() { return machine.block_barriers; }

std::uint64_t launches(const std::string& part) {
  std::uint64_t count = 0;
  for (const auto& [name, times] : machine.launches)
    count += name.find(part) != name.npos ? times : 0;
  return count;
}

bool sync_block_any(bool vote) {
  machine.block_barriers += cuda::threadIdx.x == 0;
  Barrier& barrier = machine.active->barrier;
  bool& votes = machine.active->votes[barrier.passed % 2];
  votes = vote || (barrier.arrived > 0 && votes);
  arrive_and_wait(barrier, machine.threads);
  return votes;
}

const std::uint64_t* warp_exchange(std::uint64_t word) {
  Warp& warp = machine.active->warps[cuda::threadIdx.x / kWarp];
  std::uint64_t* const words = warp.words[warp.barrier.passed % 2];
  words[cuda::threadIdx.x % kWarp] = word;
  arrive_and_wait(warp.barrier, kWarp);
  return words;
}

void start_copy(void* target, const void* source, std::size_t bytes, std::size_t read) {
  if ((reinterpret_cast<std::uintptr_t>(target) | reinterpret_cast<std::uintptr_t>(source)) %
      bytes) {
    __builtin_trap();
  }
  std::memset(target, kPoison, bytes);
  current().copies.push_back({target, source, bytes, read, current().closed_groups});
}

void commit_copy_group() { ++current().closed_groups; }

void finish_copies(int pending_groups) {
  std::erase_if(current().copies, [&](const Copy& copy) {
    const bool due = copy.group < current().closed_groups - pending_groups;
    if (due) std::memcpy(std::memset(copy.target, 0, copy.bytes), copy.source, copy.read);
    return due;
  });
}

void wait_for_news() { wait_for(machine.news, machine.news.passed); }
void bring_news() { ++machine.news.passed; }

}  // namespace jaxlinalg::emulator

namespace jaxlinalg::cuda {

const Device& current_device() { return emulator::machine.device; }
const Device& planning_device() { return current_device(); }

bool is_preferred(const char* algorithm) { return algorithm == emulator::machine.preferred_route; }

void NvtxRange::push(const char*) {}
void NvtxRange::pop() {}

// A dependence between the two shows in one of the orders.
void fork_join(Stream stream, const std::function<void()>& urgent,
               const std::function<void(Stream)>& other) {
  const bool reversed = emulator::machine.reverse_order;
  if (!reversed) urgent();
  other(stream);
  if (reversed) urgent();
}

}  // namespace jaxlinalg::cuda

void jaxlinalg::side_by_side(Stream stream, std::span<const int> lanes,
                             const std::function<void(int, Stream)>& job) {
  for (int turn = 0; turn < int{kMostLanes}; ++turn) {
    for (int i = 0; i < std::ssize(lanes); ++i) {
      if (lanes[i] == emulator::in_order(turn, kMostLanes)) job(i, stream);
    }
  }
}

void jaxlinalg::with_share(double share, const std::function<void()>& job) {
  struct Restore {
    const cuda::Device whole = emulator::machine.device;
    ~Restore() { emulator::machine.device = whole; }
  } restore;
  emulator::machine.device = restore.whole.with_share(share);
  job();
}
