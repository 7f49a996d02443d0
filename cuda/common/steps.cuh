// A call of several steps, whose workspaces lie over each other.
#pragma once

#include "core/problem.h"
#include "cuda/common/matrices.cuh"

namespace jaxlinalg::cuda {

// The workspace that another family's problem needs on any card.
template <class Problem>
Workspace take_workspace(const Problem& problem, BumpAllocator& allocator) {
  const Plan planned = plan(problem);
  const std::size_t bytes =
      larger(planned.workspace_per_matrix, planned.fallback_workspace_per_matrix);
  return {allocator.take<char>(1, bytes).data, problem.batch * bytes};
}

// Such a problem as a step.
template <class Problem>
class Nested {
 public:
  Nested() = default;

  Nested(const Problem& problem, BumpAllocator& allocator)
      : problem_(problem), workspace_(take_workspace(problem, allocator)) {}

  void operator()(const typename Problem::Buffers& buffers, Stream stream) const {
    run(problem_, buffers, workspace_, stream);
  }

 private:
  Problem problem_{};
  Workspace workspace_;
};

template <class... Allocators>
std::size_t most_bytes(const Allocators&... allocators) {
  return std::max({allocators.bytes_per_matrix()...});
}

}  // namespace jaxlinalg::cuda
