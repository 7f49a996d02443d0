// Spreads a batch over the processor's cores.
#pragma once

#include <functional>

#include "cpu/scalar.h"

namespace jaxlinalg::cpu {

// Calls `body(first, last)` on disjoint ranges that cover a batch of `rows` x `cols` matrices,
// each range on a thread of its own. Passes on an exception once every thread has ended.
void split_batch(Index batch, Index rows, Index cols,
                 const std::function<void(Index first, Index last)>& body);

}  // namespace jaxlinalg::cpu
