// Stands in for cuda/common/cluster.cuh.
#pragma once

#include "cuda/common/stages.cuh"

namespace jaxlinalg::cuda {

inline void sync_cluster() { emulator::meet_cluster(); }
inline void meet(int blocks) { blocks > 1 ? sync_cluster() : sync_block(); }

class Inbox : StageBarrier {
 public:
  void open() { reset(1); }

  template <class Sixteen>
  void deliver(const Sixteen& value, Sixteen* shared, int block) {
    *in_block(shared, block) = value;
    in_block(this, block)->land(16);
  }

  void expect(int bytes) { arrive_expecting(bytes); }
  using StageBarrier::wait;

 private:
  template <class T>
  static T* in_block(T* own, int block) {
    const std::ptrdiff_t offset = reinterpret_cast<char*>(own) - shared_memory();
    return reinterpret_cast<T*>(emulator::shared_memory_of(block) + offset);
  }
};

}  // namespace jaxlinalg::cuda
