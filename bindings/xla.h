// The XLA entry point: one FFI handler that serves every kernel.
#pragma once

namespace jaxlinalg::bindings {

// An XLA_FFI_Handler*. Its custom calls have these attributes:
//   kernel         string: the kernel's name
//   batch_rank     i64: how many leading dimensions of every result are the batch
//   operand_ranks  array of i64: how many of those each operand has, or -1 if it is absent
//   updated        array of i64: for each result, the operand that it updates in place, or -1
//   workspace      bool: whether the last result is the workspace
//   options        dictionary of f64
//
// A call on a list has an operand for each item, then each item's results and last the workspace.
// Its attributes are `kernel`, `options` and
//   padding        i64: see core/list.h
void* xla_handler();

}  // namespace jaxlinalg::bindings
