"""Which of a framework's calls `patch()` serves, and the count of them."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

from jaxlinalg._core import backends
from jaxlinalg._core.description import Operation, Options, Shape, Signature, Spec

SLOWER = "the original is as fast at this size"

# On a CPU, only small matrices gain: any up to the first side, and batches up to the second.
# Otherwise the kernels are LAPACK's, as the frameworks' are, after one more copy.
_CPU_SIDES = 32, 128
_CPU_BATCH = 8
# These gain up to the second side even on one matrix, with any number of right-hand sides.
_LU_KERNELS = "lu_factor", "solve", "inv", "det", "slogdet"


class Call(NamedTuple):
    """A kind of call to a framework's operator or primitive."""

    framework: str
    function: str
    device: str
    dtype: str
    sides: Shape  # of one matrix
    refusal: str  # why it went to the original. Empty if it was served.


class Declined(Exception):
    """Sends the call to the original. The argument says why."""


class State:
    """What the patches that are active share."""

    precision = "full"
    counts: ClassVar[Counter[Call]] = Counter()


def refusal(
    operation: Operation, arrays: Sequence[Spec], options: Options, device: str, index: int
) -> str:
    """Why the original should take this call, if it should. `index` is the GPU's, or -1.

    What is wrong is left to the original too, which has its own words for it.
    """
    if not backends.is_built(device):
        return "jaxlinalg was built without CUDA"
    if device == "cuda" and (fault := backends.load(device).unusable(index)):
        return str(fault)
    try:
        signature = operation.check(arrays, options)
        if any(x.dtype != item.dtype for x, item in zip(arrays, signature.operands, strict=True)):
            return "no kernel has this dtype"
        if signature.is_empty:
            return "empty"
        backends.plan(operation, signature, device)
    except (TypeError, ValueError, NotImplementedError) as error:
        return str(error).partition("; got ")[0]
    if backends.runs_gpu_kernels(device):
        return SLOWER if operation.loses and operation.loses(signature) else ""
    return SLOWER if _loses_on_a_cpu(operation, signature) else ""


def _loses_on_a_cpu(operation: Operation, signature: Signature) -> bool:
    side = max(signature.operands[0].shape)
    if operation.kernel in _LU_KERNELS:
        return side > _CPU_SIDES[1]
    if operation.kernel == "lu_solve":  # With few vectors it only reads the factor, as LAPACK does.
        vectors = math.prod(signature.operands[-1].shape) // side
        return side > _CPU_SIDES[vectors >= _CPU_BATCH]
    count, sides = math.prod(signature.batch), [n for x in signature.operands for n in x.shape]
    if operation.solve:  # Right-hand sides count as a batch does.
        count, sides = count * math.prod(sides[-2:]) // sides[0], sides[:-2]
    return max(sides) > _CPU_SIDES[count >= _CPU_BATCH]
