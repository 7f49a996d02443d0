// Stands in for cuda/common/cluster.cuh.
#pragma once

#include "cuda/common/mbarrier.cuh"

namespace jaxlinalg::cuda {

inline void sync_cluster() { emulator::sync_cluster(); }
inline void sync_cluster_or_block(int blocks) { blocks > 1 ? sync_cluster() : sync_block(); }

class ClusterMbarrier : Mbarrier {
 public:
  void init() { Mbarrier::init(1); }

  template <class Value>
  void store_async(const Value& value, Value* shared, int block) {
    *in_block(shared, block) = value;
    in_block(this, block)->land(sizeof value);
  }

  void expect_tx(int bytes) { arrive_expect_tx(bytes); }
  using Mbarrier::wait;

 private:
  template <class T>
  static T* in_block(T* own, int block) {
    const std::ptrdiff_t offset = reinterpret_cast<char*>(own) - shared_memory();
    return reinterpret_cast<T*>(emulator::shared_memory_of(block) + offset);
  }
};

}  // namespace jaxlinalg::cuda
