#include "bindings/list.h"

#include <algorithm>
#include <numeric>
#include <tuple>
#include <utility>

#include "bindings/ops/binding.h"

namespace jaxlinalg::bindings {
namespace {

constexpr std::size_t kAlignment = 256;

// A call takes a time for each column, whatever its batch: about that of this much work.
constexpr double kCubesForEachColumn = 4e6;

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

// The shapes to which squares up to these are padded. The kernels are faster on aligned rows, and
// every limit on their orders is a multiple of 4.
Kind with_aligned_rows(const Kind& square) {
  const std::int64_t n = rows(square.operand), order = (n + 3) / 4 * 4;
  Kind padded{square.operand, square.results, square.count};
  std::ranges::replace(padded.operand.shape, n, order);
  for (Item& result : padded.results) std::ranges::replace(result.shape, n, order);
  return padded;
}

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
  Call planned = batch_call(call_.kinds.at(0), 1, false);  // One serves all, to spare allocations.
  footprint_ = kernel_.footprint(planned);
  const auto plan = [&](Kind& kind) {
    planned.batch = kind.count;
    planned.operands[0] = kind.operand;
    planned.results = kind.results;
    const Plan found = kernel_.plan(planned);
    kind.workspace_per_matrix =
        std::max(found.workspace_per_matrix, portable ? found.fallback_workspace_per_matrix : 0);
  };
  std::size_t arrays = 0, largest = 0;
  for (Kind& kind : call_.kinds) {
    plan(kind);
    for (std::size_t i = 0; i <= kind.results.size(); ++i)
      arrays += kind.count * bytes_of(array_of(kind, i));
    largest = std::max(largest, kind.count * (bytes_of(kind.operand) + kind.workspace_per_matrix));
  }
  constexpr std::size_t kLeastBudget = 4 << 20;
  const std::size_t budget =
      std::min(most_bytes, std::max(kLeastBudget, largest + (arrays + largest) / 5 * 2));

  // Whatever the framework does with the results, both get the same batches.
  const auto bytes = [&](const Batch& batch) { return layout(batch, false).bytes; };
  std::vector<Batch> batches;
  for (const Kind& kind : call_.kinds) {
    if (!batches.empty() && can_join(batches.back(), kind)) {
      Batch& last = batches.back();
      if (!last.is_padded()) plan(last.padded.emplace(with_aligned_rows(last.kind())));
      last.parts.push_back({&kind, 0, kind.count});
      last.count += kind.count;
      if (bytes(last) <= budget) {
        last.wasted += kind.count * (cube(rows(last.kind().operand)) - cube(rows(kind.operand)));
        continue;
      }
      last.parts.pop_back();
      last.count -= kind.count;
    }
    for (std::int64_t first = 0; first < kind.count;) {
      Batch batch{{{&kind, first, kind.count - first}}, kind.count - first};
      while (batch.count > 1 && (bytes(batch) > budget || is_too_large_to_copy(kind)))
        batch.count = batch.parts[0].count = (batch.count + 1) / 2;
      first += batch.count;
      batches.push_back(std::move(batch));
    }
  }
  for (Batch& batch : batches) place(std::move(batch), budget);
  for (const Wave& wave : waves_)
    workspace_bytes_ = std::max(workspace_bytes_, offsets(wave, call_.stacked_results).back());
}

// In a lane of its own if there is room, else behind a lane that would be done before the longest.
void ListSchedule::place(Batch batch, std::size_t budget) {
  const std::size_t bytes = layout(batch, false).bytes;
  if (!waves_.empty()) {
    Wave& wave = waves_.back();
    const std::vector<std::size_t> starts = offsets(wave, false);
    std::vector<double> times = lane_times(wave);
    if (times.size() < kMostLanes && starts.back() + bytes <= budget) {
      batch.lane = static_cast<int>(times.size());
      return wave.push_back(std::move(batch));
    }
    const double longest = std::ranges::max(times);
    for (std::size_t lane = 0; lane < times.size(); ++lane) {
      if (starts[lane + 1] - starts[lane] < bytes) times[lane] = longest;
    }
    const auto shortest = std::ranges::min_element(times);
    if (*shortest < longest) {
      batch.lane = static_cast<int>(shortest - times.begin());
      return wave.push_back(std::move(batch));
    }
  }
  waves_.push_back({std::move(batch)});
}

double ListSchedule::Batch::time() const {
  const double side = std::min(rows(kind().operand), cols(kind().operand));
  return side * (kCubesForEachColumn + 1.0 * count * rows(kind().operand) * cols(kind().operand));
}

std::vector<double> ListSchedule::lane_times(const Wave& wave) {
  std::vector<double> times(std::ranges::max(wave, {}, &Batch::lane).lane + 1);
  for (const Batch& batch : wave) times[batch.lane] += batch.time();
  return times;
}

std::vector<std::size_t> ListSchedule::offsets(const Wave& wave, bool stacked_results) const {
  std::vector<std::size_t> sizes{0};
  for (const Batch& batch : wave) {
    sizes.resize(std::max<std::size_t>(sizes.size(), batch.lane + 2));
    sizes[batch.lane + 1] = std::max(sizes[batch.lane + 1], layout(batch, stacked_results).bytes);
  }
  std::partial_sum(sizes.begin(), sizes.end(), sizes.begin());
  return sizes;
}

// The gates of precision="fast" are narrower for an item than for the order that it is padded to.
Call ListSchedule::batch_call(const Kind& kind, std::int64_t count, bool padded) const {
  Call call{count, {kind.operand}, kind.results, call_.options};
  if (padded) call.options["precision"] = 0;
  return call;
}

// Padding may add about as much work as the columns take time.
bool ListSchedule::can_join(const Batch& batch, const Kind& kind) const {
  constexpr double kLeastShare = 0.7;
  const Item& largest = batch.kind().operand;
  const std::int64_t order = rows(largest), n = rows(kind.operand);
  return call_.padding != Padding::kNone && is_square(batch.kind()) && is_square(kind) &&
         largest.type.name == kind.operand.type.name && n >= kLeastShare * order &&
         batch.wasted + kind.count * (cube(order) - cube(n)) <= kCubesForEachColumn * order;
}

bool ListSchedule::has_table(const Batch& batch) const {
  return batch.count > 1 && !batch.is_padded() &&
         rows(batch.kind().operand) >= footprint_.least_order_of_table;
}

std::size_t ListSchedule::gathered_into(const Kind& kind) const {
  const auto result = footprint_.in_place;
  return result && kind.results[*result].shape == kind.operand.shape ? *result + 1 : 0;
}

ListSchedule::Layout ListSchedule::layout(const Batch& batch, bool stacked_results) const {
  Layout found{};
  const auto take = [&](std::size_t each) {
    return std::exchange(found.bytes, found.bytes + aligned(batch.count * each));
  };
  const Kind& kind = batch.kind();
  found.arrays.reserve(1 + kind.results.size());
  for (std::size_t i = 0; i <= kind.results.size(); ++i) {
    const bool stays = batch.count == 1 || (i < 2 && has_table(batch)) ||
                       (i > 0 ? stacked_results && !batch.is_padded() : gathered_into(kind) > 0);
    found.arrays.push_back(stays ? std::nullopt : std::optional(take(bytes_of(array_of(kind, i)))));
  }
  found.kept = take(batch.is_padded() ? rows(kind.operand) * sizeof(std::int32_t) : 0);
  found.table = take(has_table(batch) ? 2 * sizeof(void*) : 0);
  found.workspace = take(kind.workspace_per_matrix);
  return found;
}

void ListSchedule::run(Workspace workspace, Stream stream) const {
  if (workspace.bytes < workspace_bytes_) {
    throw std::runtime_error("this list needs a workspace of " + std::to_string(workspace_bytes_) +
                             " bytes, and got " + std::to_string(workspace.bytes) +
                             ". If the program was exported, export it again");
  }
  for (const Wave& wave : waves_) {
    const std::vector<std::size_t> starts = offsets(wave, call_.stacked_results);
    std::vector<int> lanes;
    for (const Batch& batch : wave) lanes.push_back(batch.lane);
    const std::vector<double> times = lane_times(wave);
    const double share = footprint_.side_share, longest = std::ranges::max(times);
    side_by_side(stream, lanes, [&](int i, Stream own) {
      // A tall matrix may need the whole card to stay on chip.
      const bool is_short = times[lanes[i]] <= share * longest;
      with_share(is_short && is_square(wave[i].kind()) ? share : 1,
                 [&] { run(wave[i], static_cast<char*>(workspace.data) + starts[lanes[i]], own); });
    });
  }
}

void ListSchedule::run(const Batch& batch, char* memory, Stream stream) const {
  const Kind& kind = batch.kind();
  const Layout places = layout(batch, call_.stacked_results);
  const std::size_t arrays = places.arrays.size();
  std::vector<void*> addresses;
  std::vector<Stack> stacks;
  void* const* const own = &batch.parts[0].kind->addresses[batch.parts[0].first * arrays];
  for (std::size_t i = 0; i < arrays; ++i) {
    addresses.push_back(places.arrays[i] ? memory + *places.arrays[i] : own[i]);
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
  stacks[0].triangle = stacks[1].triangle = footprint_.triangle;
  void** const table = has_table(batch) ? reinterpret_cast<void**>(memory + places.table) : nullptr;
  if (table) {
    std::vector<Window> both = items(0);
    std::ranges::copy(items(1), std::back_inserter(both));
    tabulate(table, both, stream);
  } else if (batch.count > 1) {
    stacks[0].data = addresses[0] = addresses[gathered_into(kind)];
    gather(stacks[0], items(0), call_.padding == Padding::kIdentity ? &type : nullptr, stream);
  }
  const std::span<void* const> all(addresses);
  kernel_.run(batch_call(kind, batch.count, batch.is_padded()),
              {all.first(1), all.subspan(1), table},
              {memory + places.workspace, batch.count * kind.workspace_per_matrix}, stream);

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
