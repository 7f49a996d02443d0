"""Hands an array to another framework, on the same device, with every value and its dtype kept."""

import math
import re
from typing import TYPE_CHECKING, Any

from jaxlinalg._description import dtype_name
from jaxlinalg._dispatch import framework

if TYPE_CHECKING:
    import jax
    import torch

_XLA_GPU_ALIGNMENT = 16  # bytes. On the CPU, JAX itself copies what is not aligned enough.
# What both frameworks hold, and DLPack can describe.
_EXCHANGED = re.compile(r"bool|u?int(8|16|32|64)|b?float16|float(32|64|8_\w+)|complex(64|128)")


def to_jax(x: Any) -> "jax.Array":
    """A PyTorch tensor, or a NumPy or CuPy array, as a JAX array.

    It shares `x`'s memory where JAX can use that, so do not write to `x` afterwards. A 64-bit dtype
    raises `TypeError` while `jax_enable_x64` is off.
    """
    import jax
    import numpy as np

    caller = "jaxlinalg.to_jax"
    source = framework(caller, x)
    result: jax.Array = x
    if source == "jax":
        return result
    name = dtype_name(x.dtype) if source == "torch" else x.dtype.name
    if name in ("float64", "complex128", "int64", "uint64"):
        narrowed = jax.dtypes.canonicalize_dtype(np.dtype(name)).name
        if narrowed != name:
            raise TypeError(
                f"{caller}: got {name}, which JAX would narrow to {narrowed}. Convert the array "
                "first, or turn on jax_enable_x64."
            )
    if source == "numpy":
        result = jax.device_put(_native(x), jax.local_devices(backend="cpu")[0], may_alias=True)
    elif source == "torch":
        _require_exchanged(caller, name)
        x = _plain_tensor(caller, x)
        usable = _suits_jax(x.shape, x.stride(), 1, x.data_ptr())
        result = jax.dlpack.from_dlpack(x if usable else x.new_empty(x.shape).copy_(x))
    else:
        usable = _suits_jax(x.shape, x.strides, x.itemsize, x.data.ptr)
        result = jax.dlpack.from_dlpack(x if usable else x.copy())
    return result


def to_torch(x: Any) -> "torch.Tensor":
    """A JAX, NumPy or CuPy array as a PyTorch tensor.

    It shares `x`'s memory where PyTorch can use that. JAX takes its arrays never to change, so
    clone a tensor that came from one before you write to it.
    """
    import torch.utils.dlpack

    caller = "jaxlinalg.to_torch"
    source = framework(caller, x)
    result: torch.Tensor = x
    if source == "torch":
        return result
    _require_exchanged(caller, x.dtype.name)
    if source == "jax":
        return torch.utils.dlpack.from_dlpack(_on_one_device(caller, x))
    if source == "numpy":
        x = _native(x)
        if not (x.flags.writeable and x.flags.aligned):  # PyTorch has no read-only tensors.
            x = x.copy()
    if any(stride < 0 or stride % x.itemsize for stride in x.strides):
        x = x.copy()
    if source == "cupy":
        return torch.utils.dlpack.from_dlpack(x)
    if x.dtype.name == "bfloat16":  # NumPy exports only its own dtypes.
        return torch.from_numpy(x.view("int16")).view(torch.bfloat16)
    return torch.from_numpy(x)


def _require_exchanged(caller: str, dtype: str) -> None:
    if not _EXCHANGED.fullmatch(dtype):
        raise TypeError(
            f"{caller}: needs bool, an integer or float of 8 to 64 bits, complex64 or complex128; "
            f"got {dtype}"
        )


def _native(x: Any) -> Any:
    """A NumPy array or scalar, as an array in this machine's byte order."""
    import numpy as np

    return np.asarray(x, x.dtype.newbyteorder("="))


def _suits_jax(shape: tuple[int, ...], strides: tuple[int, ...], unit: int, address: int) -> bool:
    """Whether the array is aligned, and compact but for the order of its axes."""
    if address % _XLA_GPU_ALIGNMENT:
        return False
    axes = sorted((stride, side) for stride, side in zip(strides, shape, strict=True) if side != 1)
    sides = [side for _, side in axes]
    return all(stride == unit * math.prod(sides[:i]) for i, (stride, _) in enumerate(axes))


def _plain_tensor(caller: str, x: "torch.Tensor") -> "torch.Tensor":
    import torch
    from torch.autograd.forward_ad import unpack_dual

    if x.layout != torch.strided or x.is_nested or x.is_meta:
        raise TypeError(f"{caller}: needs a dense tensor with data; got {x.layout} on {x.device}")
    if (x.requires_grad and torch.is_grad_enabled()) or unpack_dual(x).tangent is not None:
        raise ValueError(
            f"{caller}: got a tensor that is being differentiated, but derivatives do not pass "
            "between frameworks. Use Tensor.detach."
        )
    # DLPack has no place for the conjugate and negative bits, and drops the latter silently.
    x = x.detach().resolve_conj().resolve_neg()
    if torch._C._functorch.is_functorch_wrapped_tensor(x):
        raise TypeError(f"{caller}: needs a concrete tensor; got one inside a torch.func transform")
    return x


def _on_one_device(caller: str, x: "jax.Array") -> "jax.Array":
    import jax

    if isinstance(x, jax.core.Tracer):
        raise TypeError(f"{caller}: needs a concrete array; got a tracer of a JAX transformation")
    if not x.is_fully_addressable:
        raise ValueError(f"{caller}: needs an array that lies wholly in this process")
    if len(x.devices()) > 1:
        x = jax.device_put(x, min(x.devices(), key=lambda device: device.id))
    return x
