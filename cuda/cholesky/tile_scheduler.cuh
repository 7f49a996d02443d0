// The order of the tiled Cholesky's jobs, in which each comes after all that it depends on.
//
// Blocks take jobs in this order and wait for their inputs. The earliest unfinished job is always
// in the hands of a running block and waits for nothing, so the blocks need not all be resident.
#pragma once

#include "cuda/cholesky/workspace_header.cuh"

namespace jaxlinalg::cuda::cholesky {

// One column of tiles within one band of kTall rows of tiles.
struct Job {
  int matrix, band, column;
};

// Of even sub-batches whose first columns have at most about so many jobs.
inline int sub_batch_size(std::int64_t batch, int bands, int jobs) {
  return static_cast<int>(ceil_div(batch, ceil_div(batch, ceil_div(jobs, bands))));
}

// Matrices go `sub_batch` at a time and columns `group` at a time, so that jobs that read the same
// tiles run together and share them in the L2 cache. The bands that hold a group's diagonal come
// first, for the whole sub-batch.
template <int kTall>
class TileScheduler {
 public:
  JAXLINALG_INLINE TileScheduler(const TiledTask& task, int tiles)
      : counter_(task.header(0).next_job()),
        batch_(static_cast<int>(task.batch)),
        tiles_(tiles),
        group_(task.group),
        sub_batch_(task.sub_batch) {}

  // By a whole warp. When none is left, the job's matrix is negative.
  JAXLINALG_INLINE void take(Job& slot) {
    if (threadIdx.x % kWarp == 0) {
      Job job;
      do {
        if (!find(atomic_increment(counter_), job)) job = {-1};
      } while ((job.band + 1) * kTall <= job.column);
      slot = job;
    }
    sync_warp();
  }

 private:
  // Whether there is a job with this number. It may lie above the diagonal. The numbers asked for
  // must not decrease.
  JAXLINALG_INLINE bool find(int number, Job& job) {
    while (matrix_ < batch_) {
      const int matrices = smaller(sub_batch_, batch_ - matrix_);
      const int width = smaller(group_, tiles_ - column_), first = column_ / kTall;
      const int leading = ceil_div(column_ + width, kTall) - first;
      const int bands = ceil_div(tiles_, kTall) - first;
      int index = number - skipped_;
      if (index >= matrices * bands * width) {
        skipped_ += matrices * bands * width;
        column_ += width;
        if (column_ == tiles_) column_ = 0, matrix_ += matrices;
        continue;
      }
      if (index < matrices * leading * width) {
        const int place = index / matrices;
        job = {matrix_ + index % matrices, first + place / width, column_ + place % width};
      } else {
        index -= matrices * leading * width;
        const int each = (bands - leading) * width, place = index % each;
        job = {matrix_ + index / each, first + leading + place / width, column_ + place % width};
      }
      return true;
    }
    return false;
  }

  int* const counter_;
  int batch_, tiles_, group_, sub_batch_, matrix_ = 0, column_ = 0, skipped_ = 0;
};

}  // namespace jaxlinalg::cuda::cholesky
