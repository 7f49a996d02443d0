#include "cpu/parallel.h"

#include <cstdlib>
#include <future>
#include <thread>
#include <vector>

#ifdef __linux__
#include <sched.h>
#endif

namespace jaxlinalg::cpu {
namespace {

// OpenBLAS has buffers for a fixed number of simultaneous callers.
constexpr Index kMaxThreads = 32;
// Beyond this many entries BLAS uses the cores itself, and threads of ours would only compete.
constexpr Index kMaxEntriesToSplit = 80 * 80;
// In multiply-adds: what pays for starting a thread, and what LAPACK spends on any call.
constexpr Index kWorkPerThread = 200'000;
constexpr Index kWorkPerCall = 300;

Index available_threads() {
  Index cores = std::thread::hardware_concurrency();
#ifdef __linux__
  if (cpu_set_t set; sched_getaffinity(0, sizeof set, &set) == 0) cores = CPU_COUNT(&set);
#endif
  const char* limit = std::getenv("OMP_NUM_THREADS");
  if (limit && std::atoi(limit) > 0) cores = std::min<Index>(cores, std::atoi(limit));
  return std::clamp<Index>(cores, 1, kMaxThreads);
}

Index thread_count(Index batch, Index rows, Index cols) {
  static const Index available = available_threads();
  if (rows * cols > kMaxEntriesToSplit) return 1;
  const Index work = batch * (rows * cols * std::min(rows, cols) + kWorkPerCall);
  return std::clamp<Index>(work / kWorkPerThread, 1, std::min(available, batch));
}

}  // namespace

void split_batch(Index batch, Index rows, Index cols,
                 const std::function<void(Index, Index)>& body) {
  const Index threads = thread_count(batch, rows, cols);
  // No pool: a forked child, such as a data loader's worker, would inherit it without its threads.
  std::vector<std::future<void>> others;
  for (Index t = 1; t < threads; ++t) {
    others.push_back(std::async(std::launch::async, std::cref(body), batch * t / threads,
                                batch * (t + 1) / threads));
  }
  body(0, batch / threads);
  for (std::future<void>& other : others) other.get();
}

}  // namespace jaxlinalg::cpu
