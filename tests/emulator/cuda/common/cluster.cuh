// Stands in for cuda/common/cluster.cuh.
#pragma once

#include "cuda/common/platform.cuh"

namespace jaxlinalg::cuda {

inline void sync_cluster() { emulator::meet_cluster(); }
inline void meet(int blocks) { blocks > 1 ? sync_cluster() : sync_block(); }

class Inbox {
 public:
  void open() { *this = {}; }

  template <class Sixteen>
  void deliver(const Sixteen& value, Sixteen* shared, int block) {
    *in_block(shared, block) = value;
    in_block(this, block)->count(-16);
  }

  void expect(int bytes) {
    if (expected_) __builtin_trap();
    expected_ = true;
    count(bytes);
  }

  void wait(unsigned round) const {
    while (odd_ == round % 2) emulator::wait_for_news();
  }

 private:
  template <class T>
  static T* in_block(T* own, int block) {
    const std::ptrdiff_t offset = reinterpret_cast<char*>(own) - shared_memory();
    return reinterpret_cast<T*>(emulator::shared_memory_of(block) + offset);
  }

  void count(int bytes) {
    missing_ += bytes;
    if (!expected_ || missing_ != 0) return;
    expected_ = false;
    odd_ = !odd_;
    emulator::bring_news();
  }

  int missing_;
  bool expected_, odd_;  // of the round under way
};

}  // namespace jaxlinalg::cuda
