// Stands in for cuda/common/mbarrier.cuh, for blocks that run one at a time. A TMA copy poisons its
// target at once, and lands only when its barrier is waited for.
#pragma once

#include <vector>

#include "cuda/common/platform.cuh"

namespace jaxlinalg::cuda {

struct Transfer {
  void* shared;
  const void* global;
  int bytes;
};

class Mbarrier {
 public:
  void init(int parties) {
    parties_ = missing_ = parties;
    phase_ = bytes_ = 0;
  }

  void arrive() { arrive_expect_tx(0); }

  void arrive_expect_tx(int bytes) {
    bytes_ += bytes;
    if (missing_-- == 0) __builtin_trap();
    end_phase_if_due();
  }

  void tma_load(void* shared, const void* global, int bytes) {
    if ((reinterpret_cast<std::uintptr_t>(shared) | reinterpret_cast<std::uintptr_t>(global) |
         bytes) %
        16)
      __builtin_trap();
    copies_.push_back({this, std::memset(shared, 0xff, bytes), global, bytes});
    emulator::bring_news();
  }

  void arrive_after_copies() {
    wait_for_copies();
    arrive();
    sync_warp();
  }

  void arrive_with(Transfer first, Transfer second) {
    sync_warp();
    if (threadIdx.x % kWarp != 0) return;
    arrive_expect_tx(first.bytes + second.bytes);
    for (const Transfer& each : {first, second}) {
      if (each.bytes > 0) tma_load(each.shared, each.global, each.bytes);
    }
  }

  bool has_ended(int phase) { return (phase_ ^ phase) % 2 != 0; }

  void wait(int phase) {
    while (!has_ended(phase)) {
      if (!land_copies()) emulator::wait_for_news();
    }
  }

 protected:
  void land(int bytes) {
    bytes_ -= bytes;
    end_phase_if_due();
  }

 private:
  struct Copy {
    Mbarrier* barrier;
    void* target;
    const void* source;
    int bytes;
  };

  bool land_copies() {
    return std::erase_if(copies_, [&](const Copy& copy) {
      if (copy.barrier != this) return false;
      std::memcpy(copy.target, copy.source, copy.bytes);
      land(copy.bytes);
      return true;
    });
  }

  void end_phase_if_due() {
    if (missing_ > 0 || bytes_ != 0) return;
    missing_ = parties_;
    phase_ = !phase_;
    emulator::bring_news();
  }

  inline static std::vector<Copy> copies_;
  std::int64_t parties_ : 16, missing_ : 16, phase_ : 2, bytes_ : 30;
};

inline void fence_proxy_async_global() {}
inline void fence_proxy_async_shared() {}

struct NamedBarrier {
  int arrived;
  unsigned passed;
};

inline NamedBarrier named_barriers[16];

inline void named_barrier_arrive(int name, int threads) {
  NamedBarrier& barrier = named_barriers[name];
  if (++barrier.arrived < threads) return;
  barrier = {0, barrier.passed + 1};
  emulator::bring_news();
}

inline void named_barrier_sync(int name, int threads) {
  const unsigned passed = named_barriers[name].passed;
  named_barrier_arrive(name, threads);
  while (named_barriers[name].passed == passed) emulator::wait_for_news();
}

template <int kRegisters>
void setmaxnreg_dec() {}

template <int kRegisters>
void setmaxnreg_inc() {}

}  // namespace jaxlinalg::cuda
