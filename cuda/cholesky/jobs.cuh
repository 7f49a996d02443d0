// The order of the tiled Cholesky's jobs, in which each comes after all that it depends on.
//
// Blocks take jobs in this order and wait for their inputs. The earliest unfinished job is always
// in the hands of a running block and waits for nothing, so the blocks need not all be resident.
#pragma once

#include "cuda/common/scalar.cuh"

namespace jaxlinalg::cuda {

// One column of tiles within one band of kTall rows of tiles. It may lie above the diagonal.
struct Job {
  int matrix, band, column;
};

// Columns go kGroup at a time, so that jobs that read the same band run together and share it in
// the L2 cache. The bands that hold a group's diagonal come first, for all matrices.
template <int kTall, int kGroup>
class JobOrder {
 public:
  JAXLINALG_INLINE JobOrder(int batch, int tiles) : batch_(batch), tiles_(tiles) {}

  // Whether there is a job with this number. The numbers asked for must not decrease.
  JAXLINALG_INLINE bool find(int number, Job& job) {
    for (; column_ < tiles_; column_ += kGroup) {
      const int width = smaller(kGroup, tiles_ - column_), first = column_ / kTall;
      const int leading = ceil_div(column_ + width, kTall) - first;
      const int bands = ceil_div(tiles_, kTall) - first;
      int index = number - skipped_;
      if (index >= batch_ * bands * width) {
        skipped_ += batch_ * bands * width;
        continue;
      }
      if (index < batch_ * leading * width) {
        const int place = index / batch_;
        job = {index % batch_, first + place / width, column_ + place % width};
      } else {
        index -= batch_ * leading * width;
        const int each = (bands - leading) * width, place = index % each;
        job = {index / each, first + leading + place / width, column_ + place % width};
      }
      return true;
    }
    return false;
  }

 private:
  int batch_, tiles_, column_ = 0, skipped_ = 0;
};

}  // namespace jaxlinalg::cuda
