// What a GPU back end lends to a call on a list: copies between its items and a batch, and streams.
#pragma once

#include <functional>
#include <span>

#include "core/problem.h"

namespace jaxlinalg {

// How a square matrix grows to a larger order, so that its results lie within the larger one's.
enum class Padding {
  kNone,  // It cannot.
  kIdentity,
  kZeros,
  // Zeros, whose eigenvalues and vectors lie among the matrix's own: results 0 and 1.
  kZeroEigenvalues,
  // Zeros, whose right vectors lie among those of the matrix's own zero values: result 2.
  kZeroSingularValues,
};

// Compact and row-major: one matrix, or in a Stack a batch of them.
struct Window {
  void* data;
  int rows, cols;
};

// Each item lies in the upper left corner of a matrix of the stack.
struct Stack : Window {
  int entry_bytes;
  // For each matrix `rows` or `cols` indices, of which an item takes the first. Optional.
  const std::int32_t *kept_rows = nullptr, *kept_cols = nullptr;
  // Beyond it, a gather may write nothing, and a scatter takes all entries of a matrix to be equal.
  Triangle triangle = Triangle::kFull;
};

// The rest of each matrix becomes zero, but for ones on the diagonal if there is an `identity`.
void gather(const Stack&, std::span<const Window> items, const Dtype* identity, Stream);
void scatter(const Stack&, std::span<const Window> items, Stream);

// Writes the items' addresses to a table on the device.
void tabulate(void** table, std::span<const Window> items, Stream);

// Of a stack of padded results, lists first the vectors that belong to each square item, in order.
// With `rows` = 1 the stack has real eigenvalues, and those nearest to zero are the padding's.
void find_own_vectors(const Stack&, bool in_rows, std::span<const Window> items, std::int32_t* kept,
                      Stream);

constexpr std::size_t kMostLanes = 8;  // the driver's queues

// Enqueues job i in lanes[i], which are numbered as they first appear. The lanes may run at once.
// What the stream gets later waits for all.
void side_by_side(Stream, std::span<const int> lanes, const std::function<void(int, Stream)>& job);

// Enqueues a job with the routes and grids that would suit this share of the multiprocessors.
void with_share(double share, const std::function<void()>& job);

}  // namespace jaxlinalg
