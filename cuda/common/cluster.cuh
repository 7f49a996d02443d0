// Thread-block clusters (from sm_90), whose blocks write into each other's (distributed) shared
// memory. Older cards are never given a cluster, so for them these do nothing.
#pragma once

#include "cuda/common/mbarrier.cuh"

namespace jaxlinalg::cuda {

// A barrier for all threads of the cluster.
__device__ __forceinline__ void sync_cluster() {
  JAXLINALG_FROM_SM90(
      asm volatile("barrier.cluster.arrive.aligned; barrier.cluster.wait.aligned;" :: : "memory"));
}

// A barrier for a cluster of this many blocks, which may be one. No block may end while others
// still write to it.
__device__ __forceinline__ void sync_cluster_or_block(int blocks) {
  blocks > 1 ? sync_cluster() : sync_block();
}

// An mbarrier that counts the bytes that other blocks store, in rounds.
class ClusterMbarrier : Mbarrier {
 public:
  // By one thread, with a `sync_cluster` to follow.
  __device__ __forceinline__ void init() {
    Mbarrier::init(1);
    JAXLINALG_FROM_SM90(ptx::fence_mbarrier_init(ptx::sem_release, ptx::scope_cluster));
  }

  // Stores a value (st.async) in a block of the cluster, at the place that `shared` is in the
  // caller's.
  template <class Value>
  __device__ __forceinline__ void store_async(Value value, Value* shared, int block) {
    using Word = std::conditional_t<sizeof(Value) == 8, std::uint64_t, unsigned>;
    std::conditional_t<sizeof(Value) == 16, Word[4], Word> words;
    static_assert(sizeof words == sizeof value);
    memcpy(&words, &value, sizeof words);
    JAXLINALG_FROM_SM90(ptx::st_async(in_block(reinterpret_cast<Word*>(shared), block), words,
                                      in_block(&state_, block)));
  }

  // By one thread, once in each round. The bytes may have come already.
  __device__ __forceinline__ void expect_tx(int bytes) {
    JAXLINALG_FROM_SM90(ptx::mbarrier_arrive_expect_tx(ptx::sem_relaxed, ptx::scope_cta,
                                                       ptx::space_shared, &state_, bytes));
  }

  // Until all of this round's bytes are there. Rounds count from 0.
  using Mbarrier::wait;

 private:
  template <class T>
  __device__ __forceinline__ static T* in_block(T* own, int block) {
    auto address = static_cast<unsigned>(__cvta_generic_to_shared(own));
    asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(block));
    return static_cast<T*>(__cvta_shared_to_generic(address));
  }
};

}  // namespace jaxlinalg::cuda
