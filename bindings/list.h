// A call of one kernel on a list of matrices of mixed sizes and dtypes. Only a GPU back end has it.
//
// Items that are alike, and squares of nearly one order, make a *batch*. A *lane* runs batches one
// after the other, in its own part of the workspace. The lanes of a *wave* run side by side, and
// the next wave takes over their memory.
#pragma once

#include "bindings/kernels.h"
#include "core/list.h"

namespace jaxlinalg::bindings {

// Items of one shape and dtype.
struct Kind {
  Item operand;
  std::vector<Item> results;
  std::int64_t count = 0;
  // For each item its operand's address, and then its results'. Planning needs none.
  std::vector<void*> addresses = {};
  std::size_t workspace_per_matrix = 0;  // which the schedule finds
};

struct ListCall {
  Options options;
  Padding padding;
  std::vector<Kind> kinds;
  // Whether the results of a kind's items follow each other in memory. It changes no bit.
  bool stacked_results;
};

class ListSchedule {
 public:
  // The workspace is not to exceed `most_bytes`. A `portable` one serves every supported card.
  ListSchedule(const Kernel& kernel, ListCall call, std::size_t most_bytes = SIZE_MAX,
               bool portable = false);

  ListSchedule(const ListSchedule&) = delete;

  std::size_t workspace_bytes() const { return workspace_bytes_; }
  void run(Workspace workspace, Stream stream) const;

 private:
  struct Part {
    const Kind* kind;
    std::int64_t first, count;
  };

  // The first part has the largest items.
  struct Batch {
    std::vector<Part> parts;
    std::int64_t count = 0;
    std::optional<Kind> padded = {};  // the shapes that several parts are given
    double wasted = 0;                // the cubes of the orders that padding adds
    int lane = 0;

    double time() const;  // roughly, in cubes of orders
    const Kind& kind() const { return is_padded() ? *padded : *parts.front().kind; }
    bool is_padded() const { return parts.size() > 1; }
  };

  using Wave = std::vector<Batch>;

  // Where a batch's arrays lie in its workspace. Those that need no copy have no place.
  struct Layout {
    std::vector<std::optional<std::size_t>> arrays;  // the operand, then the results
    std::size_t kept, table, workspace, bytes;
  };

  Call batch_call(const Kind& kind, std::int64_t count, bool padded) const;
  bool can_join(const Batch& batch, const Kind& kind) const;
  bool has_table(const Batch& batch) const;
  // The array that holds a batch's operands: their own, or a result's.
  std::size_t gathered_into(const Kind& kind) const;
  Layout layout(const Batch& batch, bool stacked_results) const;
  // Where each lane's memory begins, and then where the last one's ends.
  std::vector<std::size_t> offsets(const Wave& wave, bool stacked_results) const;
  static std::vector<double> lane_times(const Wave& wave);
  void place(Batch batch, std::size_t budget);
  void run(const Batch& batch, char* memory, Stream stream) const;

  const Kernel& kernel_;
  ListCall call_;
  Footprint footprint_;
  std::vector<Wave> waves_;
  std::size_t workspace_bytes_ = 0;
};

}  // namespace jaxlinalg::bindings
