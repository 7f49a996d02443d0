#include "cpu/pool.h"

#include <pthread.h>

#include <atomic>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <system_error>
#include <thread>
#include <vector>

namespace jaxlinalg::cpu {
namespace {

struct Job {
  const std::function<void(Index)>& task;
  const Index count;
  Index vacancies;  // how many more helpers may join
  Index helping = 0;
  std::atomic<Index> next = 0;
  std::atomic<bool> failed = false;
  std::exception_ptr failure = nullptr;

  void work() {
    try {
      for (Index i = next++; i < count; i = next++) task(i);
    } catch (...) {
      next = count;
      if (!failed.exchange(true)) failure = std::current_exception();
    }
  }
};

class Pool {
 public:
  void run(Job& job) {
    const Index wanted = job.vacancies;
    std::unique_lock lock(mutex_);
    grow(wanted);
    open_.push_back(&job);
    const bool everyone = wanted >= threads_;
    lock.unlock();
    if (everyone) {
      posted_.notify_all();
    } else {
      for (Index i = 0; i < wanted; ++i) posted_.notify_one();
    }
    job.work();
    lock.lock();
    std::erase(open_, &job);
    left_.wait(lock, [&] { return job.helping == 0; });
  }

 private:
  // A new thread inherits the caller's floating-point environment, which is the default one.
  void grow(Index threads) {
    try {
      for (; threads_ < threads; ++threads_) std::thread([this] { serve(); }).detach();
    } catch (const std::system_error&) {
      // The system has no more threads to give, and the job can do with fewer.
    }
  }

  [[noreturn]] void serve() {
    std::unique_lock lock(mutex_);
    for (;;) {
      posted_.wait(lock, [&] { return !open_.empty(); });
      Job& job = *open_.front();
      if (--job.vacancies == 0) open_.erase(open_.begin());
      ++job.helping;
      lock.unlock();
      job.work();
      lock.lock();
      if (--job.helping == 0) left_.notify_all();
    }
  }

  std::mutex mutex_;
  std::condition_variable posted_, left_;
  std::vector<Job*> open_;
  Index threads_ = 0;
};

// A pool is never destroyed: its threads outlive static destructors. A forked child has none of
// them, and may have inherited a held lock, so it starts a pool of its own.
Pool* pool = new Pool;
[[maybe_unused]] const int kForkHandler = pthread_atfork(nullptr, nullptr, [] { pool = new Pool; });

}  // namespace

void share_tasks(Index count, Index helpers, const std::function<void(Index)>& task) {
  Job job{task, count, helpers};
  pool->run(job);
  if (job.failure) std::rethrow_exception(job.failure);
}

}  // namespace jaxlinalg::cpu
