#include "bindings/list.h"

#include <algorithm>
#include <numeric>
#include <tuple>
#include <utility>

#include "bindings/ops/binding.h"

namespace jaxlinalg::bindings {
namespace {

constexpr std::size_t kAlignment = 256;

std::size_t aligned(std::size_t bytes) {
  return (bytes + kAlignment - 1) / kAlignment * kAlignment;
}

int entry_bytes(const Item& item) { return item.type.dlpack.bits / 8; }

std::size_t bytes_of(const Item& item) {
  return std::accumulate(item.shape.begin(), item.shape.end(), std::size_t(entry_bytes(item)),
                         std::multiplies<>());
}

// Array 0 is the operand, and the results follow.
const Item& array_of(const Kind& kind, std::size_t array) {
  return array == 0 ? kind.operand : kind.results[array - 1];
}

Window window(const Item& item, void* data) {
  const auto& shape = item.shape;
  return {data, static_cast<int>(shape.size() > 1 ? shape.front() : 1),
          static_cast<int>(shape.empty() ? 1 : shape.back())};
}

bool is_square(const Kind& kind) { return rows(kind.operand) == cols(kind.operand); }

double cube(std::int64_t order) { return static_cast<double>(order) * order * order; }

// The copies count in 32 bits. A batch of one needs none.
bool is_too_large_to_copy(const Kind& kind) {
  for (std::size_t i = 0; i <= kind.results.size(); ++i) {
    if (bytes_of(array_of(kind, i)) > std::numeric_limits<std::uint32_t>::max()) return true;
  }
  return false;
}

}  // namespace

// A caller who stacks equal items and makes a call for each stack needs the operands, the results,
// and the largest stack with its workspace. A list may take two fifths more.
ListSchedule::ListSchedule(const Kernel& kernel, ListCall call, std::size_t most_bytes,
                           bool portable)
    : kernel_(kernel), call_(std::move(call)) {
  // The longest calls go first, and squares of one dtype are adjacent.
  std::ranges::sort(call_.kinds, std::greater<>(), [](const Kind& kind) {
    return std::tuple(kind.operand.type.name, is_square(kind), rows(kind.operand),
                      cols(kind.operand));
  });
  std::vector<std::size_t> workspaces;
  std::size_t arrays = 0, largest = 0;
  for (const Kind& kind : call_.kinds) {
    const Plan plan = kernel_.plan(batch_call(kind, kind.count, false));
    workspaces.push_back(
        std::max(plan.workspace_per_matrix, portable ? plan.fallback_workspace_per_matrix : 0));
    for (std::size_t i = 0; i <= kind.results.size(); ++i)
      arrays += kind.count * bytes_of(array_of(kind, i));
    largest = std::max(largest, kind.count * (bytes_of(kind.operand) + workspaces.back()));
  }
  constexpr std::size_t kLeastBudget = 4 << 20;
  const std::size_t budget =
      std::min(most_bytes, std::max(kLeastBudget, largest + (arrays + largest) / 5 * 2));

  // Whatever the framework does with the results, both get the same batches.
  const auto bytes = [](const Batch& batch) { return layout(batch, false).bytes; };
  std::size_t before = 0;  // the bytes of the last wave, without its last batch
  for (std::size_t k = 0; k < call_.kinds.size(); ++k) {
    const Kind& kind = call_.kinds[k];
    if (!waves_.empty() && can_join(waves_.back().back(), kind)) {
      Batch& last = waves_.back().back();
      last.parts.push_back({&kind, 0, kind.count});
      last.count += kind.count;
      if (before + bytes(last) <= budget) {
        last.wasted += kind.count * (cube(rows(last.kind().operand)) - cube(rows(kind.operand)));
        continue;
      }
      last.parts.pop_back();
      last.count -= kind.count;
    }
    for (std::int64_t first = 0; first < kind.count;) {
      Batch batch{{{&kind, first, kind.count - first}}, kind.count - first, workspaces[k]};
      while (batch.count > 1 && (bytes(batch) > budget || is_too_large_to_copy(kind)))
        batch.count = batch.parts[0].count = (batch.count + 1) / 2;
      if (!waves_.empty()) before += bytes(waves_.back().back());
      if (waves_.empty() || before + bytes(batch) > budget) {
        waves_.emplace_back();
        before = 0;
      }
      first += batch.count;
      waves_.back().push_back(std::move(batch));
    }
  }
  for (const auto& wave : waves_) {
    std::size_t total = 0;
    for (const Batch& batch : wave) total += layout(batch, call_.stacked_results).bytes;
    workspace_bytes_ = std::max(workspace_bytes_, total);
  }
}

// The gates of precision="fast" are narrower for an item than for the order that it is padded to.
Call ListSchedule::batch_call(const Kind& kind, std::int64_t count, bool padded) const {
  Call call{count, {kind.operand}, kind.results, call_.options};
  if (padded) call.options["precision"] = 0;
  return call;
}

// A call takes a time for each column, whatever its batch. Padding may add about that much work.
bool ListSchedule::can_join(const Batch& batch, const Kind& kind) const {
  constexpr double kLeastShare = 0.7, kCubesForEachColumn = 4e6;
  const Item& largest = batch.kind().operand;
  const std::int64_t order = rows(largest), n = rows(kind.operand);
  return call_.padding != Padding::kNone && is_square(batch.kind()) && is_square(kind) &&
         largest.type.name == kind.operand.type.name && n >= kLeastShare * order &&
         batch.wasted + kind.count * (cube(order) - cube(n)) <= kCubesForEachColumn * order;
}

ListSchedule::Layout ListSchedule::layout(const Batch& batch, bool stacked_results) {
  Layout found{};
  const auto take = [&](std::size_t each) {
    return std::exchange(found.bytes, found.bytes + aligned(batch.count * each));
  };
  const Kind& kind = batch.kind();
  for (std::size_t i = 0; i <= kind.results.size(); ++i) {
    const bool in_place = batch.count == 1 || (i > 0 && stacked_results && !batch.is_padded());
    found.arrays.push_back(in_place ? std::nullopt
                                    : std::optional(take(bytes_of(array_of(kind, i)))));
  }
  found.kept = take(batch.is_padded() ? rows(kind.operand) * sizeof(std::int32_t) : 0);
  found.workspace = take(batch.workspace_per_matrix);
  return found;
}

void ListSchedule::run(Workspace workspace, Stream stream) const {
  if (workspace.bytes < workspace_bytes_) {
    throw std::runtime_error("this list needs a workspace of " + std::to_string(workspace_bytes_) +
                             " bytes, and got " + std::to_string(workspace.bytes) +
                             ". If the program was exported, export it again");
  }
  for (const auto& wave : waves_) {
    std::vector<char*> memory{static_cast<char*>(workspace.data)};
    for (const Batch& batch : wave)
      memory.push_back(memory.back() + layout(batch, call_.stacked_results).bytes);
    side_by_side(stream, static_cast<int>(wave.size()),
                 [&](int i, Stream own) { run(wave[i], memory[i], own); });
  }
}

void ListSchedule::run(const Batch& batch, char* memory, Stream stream) const {
  const Kind& kind = batch.kind();
  const Layout places = layout(batch, call_.stacked_results);
  const std::size_t arrays = places.arrays.size();
  std::vector<void*> addresses;
  std::vector<Stack> stacks;
  for (std::size_t i = 0; i < arrays; ++i) {
    addresses.push_back(places.arrays[i] ? memory + *places.arrays[i]
                                         : kind.addresses[batch.parts[0].first * arrays + i]);
    stacks.push_back({window(array_of(kind, i), addresses[i]), entry_bytes(array_of(kind, i))});
  }
  const auto items = [&](std::size_t array) {
    std::vector<Window> windows;
    windows.reserve(batch.count);
    for (const auto& [of, first, count] : batch.parts) {
      for (std::int64_t i = first; i < first + count; ++i)
        windows.push_back(window(array_of(*of, array), of->addresses[i * arrays + array]));
    }
    return windows;
  };

  const Dtype type = dtype(kind.operand);
  if (places.arrays[0])
    gather(stacks[0], items(0), call_.padding == Padding::kIdentity ? &type : nullptr, stream);
  const std::span<void* const> all(addresses);
  kernel_.run(batch_call(kind, batch.count, batch.is_padded()), {all.first(1), all.subspan(1)},
              {memory + places.workspace, batch.count * batch.workspace_per_matrix}, stream);

  auto* const kept = reinterpret_cast<std::int32_t*>(memory + places.kept);
  if (batch.is_padded() && call_.padding == Padding::kZeroEigenvalues) {
    const std::size_t telling = std::min<std::size_t>(arrays - 1, 2);
    find_own_vectors(stacks[telling], false, items(0), kept, stream);
    stacks[1].kept_cols = stacks[telling].kept_cols = kept;
  } else if (batch.is_padded() && call_.padding == Padding::kZeroSingularValues && arrays > 3) {
    find_own_vectors(stacks[3], true, items(0), kept, stream);
    stacks[3].kept_rows = kept;
  }
  for (std::size_t i = 1; i < arrays; ++i) {
    if (places.arrays[i]) scatter(stacks[i], items(i), stream);
  }
}

}  // namespace jaxlinalg::bindings
