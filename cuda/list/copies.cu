// Copies between the items of a list and a stack. The items' addresses travel in the arguments of
// the launches, so a graph captures them.
#include <cstring>

#include "core/list.h"
#include "cuda/common/lanes.cuh"

namespace jaxlinalg::cuda::list {
namespace {

constexpr int kThreads = 256;

struct Items {
  static constexpr int kMost = 224;  // in 4 KB of arguments
  Stack stack;
  Window at[kMost];
  int joined = 1;  // numbers of a row that count as one entry
};

// Calls start(items, count) for as many parts of the list as it takes.
template <class Start>
void for_each_part(const Stack& stack, std::span<const Window> items, Start start) {
  Items part{stack};
  for (std::size_t first = 0; first < items.size(); first += Items::kMost) {
    const int count = places_before(items.size(), first, Items::kMost);
    std::copy_n(items.begin() + first, count, part.at);
    start(part, count);
    part.stack.data = static_cast<char*>(part.stack.data) +
                      std::int64_t{count} * stack.rows * stack.cols * stack.entry_bytes;
    if (stack.kept_rows) part.stack.kept_rows += count * stack.rows;
    if (stack.kept_cols) part.stack.kept_cols += count * stack.cols;
  }
}

template <class Entry>
struct Copying : Items {
  static constexpr int kEach = 4;
  unsigned blocks;  // for each item
  Entry one;

  JAXLINALG_INLINE bool is_beyond_triangle(int row, int col) const {
    return stack.triangle == Triangle::kLower
               ? col * joined > row
               : stack.triangle == Triangle::kUpper && (col + 1) * joined <= row;
  }
};

// A thread walks the side that it writes. No matrix has 2^31 entries.
template <class Entry, bool kGathers>
__global__ void __launch_bounds__(kThreads) copy_items(Copying<Entry> p) {
  constexpr int kEach = Copying<Entry>::kEach;
  await_earlier_kernels();
  const unsigned matrix = blockIdx.x / p.blocks;
  const Window item = p.at[matrix];
  const Stack& stack = p.stack;
  Entry* const stacked =
      static_cast<Entry*>(stack.data) + std::int64_t{matrix} * stack.rows * stack.cols;
  Entry* const own = static_cast<Entry*>(item.data);
  const unsigned cols = kGathers ? stack.cols : item.cols;
  const unsigned size = cols * (kGathers ? stack.rows : item.rows);
  const unsigned first = blockIdx.x % p.blocks * (kEach * kThreads) + threadIdx.x;
  Entry entries[kEach] = {};
  bool writes[kEach] = {};
#pragma unroll
  for (int i = 0; i < kEach; ++i) {
    const unsigned index = first + i * kThreads;
    if (index >= size) break;
    int row = index / cols, col = index - row * cols;
    const bool beyond = p.is_beyond_triangle(row, col);
    writes[i] = !(kGathers && beyond);
    if constexpr (kGathers) {
      if (row == col) entries[i] = p.one;
      if (!beyond && row < item.rows && col < item.cols) entries[i] = own[row * item.cols + col];
    } else {
      if (stack.kept_rows) row = stack.kept_rows[matrix * stack.rows + row];
      if (stack.kept_cols) col = stack.kept_cols[matrix * stack.cols + col];
      const int corner =
          stack.triangle == Triangle::kLower ? stack.cols - 1 : (stack.rows - 1) * stack.cols;
      entries[i] = stacked[beyond ? corner : row * stack.cols + col];
    }
  }
#pragma unroll
  for (int i = 0; i < kEach; ++i) {
    if (writes[i]) (kGathers ? stacked : own)[first + i * kThreads] = entries[i];
  }
}

template <int kWords, bool kGathers>
void copy_entries(const Items& items, int count, const Dtype* identity, Stream stream) {
  using Entry = Vector<unsigned, kWords>;
  Copying<Entry> p{items};
  p.blocks = ceil_div(std::int64_t{items.stack.rows} * items.stack.cols, p.kEach * kThreads);
  if (identity && (*identity == Dtype::kFloat32 || *identity == Dtype::kComplex64)) {
    p.one.at[0] = 0x3f800000;
  } else if (identity) {
    p.one.at[1 % kWords] = 0x3ff00000;
  }
  launch<copy_items<Entry, kGathers>>({std::int64_t{count} * p.blocks, kThreads, 0, Start::kEarly},
                                      stream, p);
}

// Items that fill their matrices move 16 bytes at a time, if all are aligned.
Items widened(Items items, int count) {
  Stack& stack = items.stack;
  const std::int64_t bytes = std::int64_t{stack.rows} * stack.cols * stack.entry_bytes;
  const auto fills = [&](const Window& item) {
    return item.rows == stack.rows && item.cols == stack.cols &&
           (reinterpret_cast<std::uintptr_t>(item.data) | bytes) % 16 == 0;
  };
  if (stack.kept_rows || stack.kept_cols || !fills(stack) ||
      !std::all_of(items.at, items.at + count, fills))
    return items;
  items.joined = 16 / stack.entry_bytes;
  const bool by_rows = stack.cols % items.joined == 0;
  const auto joined = [&](const Window& whole) {
    const int rows = by_rows ? whole.rows : 1;
    return Window{whole.data, rows, static_cast<int>(bytes / 16 / rows)};
  };
  std::transform(items.at, items.at + count, items.at, joined);
  stack = {joined(stack), 16, nullptr, nullptr, by_rows ? stack.triangle : Triangle::kFull};
  return items;
}

template <bool kGathers>
void copy(const Stack& stack, std::span<const Window> items, const Dtype* identity, Stream stream) {
  for_each_part(stack, items, [&](const Items& given, int count) {
    const Items part = widened(given, count);
    const int bytes = part.stack.entry_bytes;
    (bytes == 4   ? copy_entries<1, kGathers>
     : bytes == 8 ? copy_entries<2, kGathers>
                  : copy_entries<4, kGathers>)(part, count, identity, stream);
  });
}

// The stack has an address for each item.
struct Tabulating : Items {
  unsigned count;
};

__global__ void __launch_bounds__(Items::kMost) write_addresses(Tabulating p) {
  await_earlier_kernels();
  if (threadIdx.x < p.count)
    static_cast<void**>(p.stack.data)[threadIdx.x] = p.at[threadIdx.x].data;
}

struct Finding : Items {
  bool in_rows;
  std::int32_t* kept;
};

// The values ascend, so those nearest to zero are adjacent.
template <class R>
__global__ void __launch_bounds__(kWarp) find_own_values(Finding p) {
  await_earlier_kernels();
  const int order = p.stack.cols, n = p.at[blockIdx.x].cols, padding = order - n;
  const R* const values = static_cast<const R*>(p.stack.data) + blockIdx.x * order;
  int before = 0;
  for (int j = threadIdx.x; j < n; j += kWarp) before += -values[j] > values[j + padding];
  before = lanes_sum<kWarp>(before);
  for (int j = threadIdx.x; j < n; j += kWarp)
    p.kept[blockIdx.x * order + j] = j < before ? j : j + padding;
}

// No kernel mixes the padding into a matrix, so its own vectors are exactly zero there. Of a matrix
// that has failed, any will do.
__global__ void __launch_bounds__(kThreads) find_vectors(Finding p) {
  await_earlier_kernels();
  const int order = p.stack.cols, n = p.at[blockIdx.x].cols, words = p.stack.entry_bytes / 4;
  const auto* const entries =
      static_cast<const unsigned*>(p.stack.data) + std::int64_t{blockIdx.x} * order * order * words;
  const std::int64_t along = (p.in_rows ? 1 : order) * words,
                     across = (p.in_rows ? order : 1) * words;
  std::int32_t* const kept = p.kept + blockIdx.x * order;
  int* const of_warps = reinterpret_cast<int*>(shared_memory());
  int found = 0;
  for (int first = 0; first < order; first += kThreads) {
    const int vector = first + threadIdx.x;
    unsigned bits = vector < order ? 0 : ~0u;
    for (int word = 0; word < words && vector < order; ++word) {
#pragma unroll 8
      for (int i = n; i < order; ++i) bits |= entries[vector * across + i * along + word];
    }
    const unsigned own = warp_ballot(bits << 1 == 0), lane = threadIdx.x % kWarp;
    if (lane == 0) of_warps[threadIdx.x / kWarp] = count_set_bits(own);
    sync_block();
    int place = found + count_set_bits(own & ((1u << lane) - 1));
    for (int warp = 0; warp < kThreads / kWarp; ++warp) {
      if (warp < threadIdx.x / kWarp) place += of_warps[warp];
      found += of_warps[warp];
    }
    if (own >> lane & 1) kept[place] = vector;
    sync_block();
  }
  for (int place = found + threadIdx.x; place < n; place += kThreads) kept[place] = place;
}

}  // namespace
}  // namespace jaxlinalg::cuda::list

namespace jaxlinalg {

void gather(const Stack& stack, std::span<const Window> items, const Dtype* identity,
            Stream stream) {
  cuda::list::copy<true>(stack, items, identity, stream);
}

void scatter(const Stack& stack, std::span<const Window> items, Stream stream) {
  cuda::list::copy<false>(stack, items, nullptr, stream);
}

void tabulate(void** table, std::span<const Window> items, Stream stream) {
  using namespace cuda;
  using namespace cuda::list;
  const Stack addresses{{table, 1, 1}, sizeof(void*)};
  for_each_part(addresses, items, [&](const Items& part, unsigned count) {
    launch<write_addresses>({1, Items::kMost, 0, Start::kEarly}, stream, Tabulating{part, count});
  });
}

void find_own_vectors(const Stack& stack, bool in_rows, std::span<const Window> items,
                      std::int32_t* kept, Stream stream) {
  using namespace cuda;
  using namespace cuda::list;
  for_each_part(stack, items, [&](const Items& part, int count) {
    const Finding p{part, in_rows, kept};
    kept += count * stack.cols;
    if (stack.rows > 1)
      return launch<find_vectors>({count, kThreads, sizeof(int[kThreads / kWarp]), Start::kEarly},
                                  stream, p);
    (stack.entry_bytes == 4
         ? launch<find_own_values<float>, Finding>
         : launch<find_own_values<double>, Finding>)({count, kWarp, 0, Start::kEarly}, stream, p);
  });
}

}  // namespace jaxlinalg
