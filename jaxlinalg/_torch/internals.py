"""PyTorch's private interfaces, each named once. tests/frameworks/test_internals.py holds them to
what is said here."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKey, _functorch
from torch._C._profiler import _RecordFunctionFast
from torch._functorch.utils import enable_single_level_autograd_function
from torch.autograd import forward_ad, profiler
from torch.autograd.function import _SingleLevelFunction
from torch.fx.experimental.proxy_tensor import disable_proxy_modes_tracing
from torch.overrides import _pop_mode, _push_mode
from torch.utils._device import DeviceContext

_C: Any = torch._C

# Who is watching.

are_transforms_active: Callable[[], bool] = _C._are_functorch_transforms_active
count_dispatch_modes: Callable[[], int] = _C._len_torch_dispatch_stack
are_function_modes_active: Callable[[], bool] = _C._is_torch_function_mode_enabled
_PRE_DISPATCH = DispatchKey.PreDispatch
_is_key_included = _C._dispatch_tls_is_dispatch_key_included
_is_tracing = _C._is_tracing


def is_traced_above_autograd() -> bool:
    """By `torch.jit.trace`, or by the modes of `torch.export`, which have a stack of their own."""
    return bool(_is_tracing() or _is_key_included(_PRE_DISPATCH))


def only_sets_the_device() -> bool:
    """Whether the one function mode is that of `torch.set_default_device`."""
    return (
        _C._len_torch_function_stack() == 1 and type(_C._get_function_stack_at(0)) is DeviceContext
    )


def is_in_dual_level() -> bool:
    return forward_ad._current_level >= 0


def is_profiling() -> bool:
    return profiler._is_profiler_enabled


profiled: Callable[[str, list[Tensor]], Any] = _RecordFunctionFast  # a context with that name
hidden_from_make_fx = disable_proxy_modes_tracing


@contextmanager
def hidden_from_tracers() -> Iterator[None]:
    state = _C._get_tracing_state()
    modes = [_pop_mode() for _ in range(_C._len_torch_function_stack())]
    _C._set_tracing_state(None)
    try:
        with disable_proxy_modes_tracing():
            yield
    finally:
        for mode in reversed(modes):
            _push_mode(mode)
        _C._set_tracing_state(state)


# Tensors that are not what their type says.

is_transformed: Callable[[Tensor], bool] = _functorch.is_functorch_wrapped_tensor
is_functional: Callable[[Tensor], bool] = torch._is_functional_tensor
is_zero: Callable[[Tensor], bool] = Tensor._is_zerotensor  # one of autograd's, which has no memory
# The vmap behind `is_grads_batched`. Its levels count from 1.
is_vectorized: Callable[[Tensor], bool] = _functorch.is_legacy_batchedtensor


def unvectorize(x: Tensor, level: int) -> Tensor:
    """With that level's dimension in front, which has the size 1 if the level does not map `x`."""
    return torch._remove_batch_dim(x, level, 1, 0)


def vectorize(x: Tensor, level: int) -> Tensor:
    return torch._add_batch_dim(x, 0, level)


def storage_identity(x: Tensor) -> int:
    """The same for views of one tensor, even if that has no memory."""
    return int(x.untyped_storage()._cdata)


def example_size(n: Any) -> int | None:
    """A symbolic size's value in the call that is being traced. Asking for it adds no guard."""
    size: int | None = n.node.hint if isinstance(n, torch.SymInt) else n
    return size


# Autograd, as a built-in operator uses it.

is_forward_mode_enabled: Callable[[], bool] = _C._is_fwd_grad_enabled
set_forward_mode_enabled = forward_ad._set_fwd_grad_enabled
below_autograd = _C._AutoDispatchBelowAutograd
allow_single_level_function = enable_single_level_autograd_function
increment_versions: Callable[[list[Tensor]], None] = _C._increment_version


class SingleLevelFunction(_SingleLevelFunction):
    """A Function that one level of a nested transform records, and that the others do not see."""

    # Compiled autograd asks every Function for this.
    _compiled_autograd_key = staticmethod(torch.autograd.Function._compiled_autograd_key)


def raise_on_failure(info: Tensor, function: str) -> None:
    """PyTorch's own check of an `info`, which has its messages, and which its transforms know."""
    torch.ops.aten._linalg_check_errors.default(info, function, is_matrix=info.ndim == 0)


# Replacing a kernel.

scoped_library: Callable[[str, str], Any] = torch.library._scoped_library  # destroyed at its end


def hide_from_compiler(function: Callable[..., Any]) -> None:
    """`torch.compile` then leaves the function and its callees alone, at no cost to a call."""
    frames = _C._dynamo.eval_frame
    skip = frames._FrameExecStrategy(frames._FrameAction.SKIP, frames._FrameAction.SKIP)
    frames.set_code_exec_strategy(function.__code__, skip)


# Quicker twins of public functions.

# It does not look into a tuple.
any_requires_grad: Callable[[list[Tensor]], bool] = _C._any_requires_grad
# A build for the CPU alone lacks the first, and is never asked.
current_gpu: Callable[[], int] = getattr(_C, "_cuda_getDevice", torch.cuda.current_device)


def allocator(device: str) -> Callable[[Any, Any, torch.dtype], Tensor]:
    """`empty_strided` on the current device of that type, as `torch.compile`'s code calls it."""
    return getattr(_C._dynamo.guards, f"_empty_strided_{device}")  # type: ignore[no-any-return]
