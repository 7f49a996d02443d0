"""The sizes that reach each kernel for large matrices, and how to afford them."""

import itertools

import numpy as np
import torch

from tests.support.checks import same_bits

_EMULATED_MULTIPROCESSORS = 4

# None is a multiple of 4, and each is just beyond a size at which some route begins.
_SIDES = (131, 147, 195, 227, 515, 3075)
_BATCHES = (*range(2, 16), *range(16, 257, 8))


def large_routes(form, dtype, device):
    """For each route that large squares take: the cheapest (form, batch, n) that does."""
    found = {}
    sizes = itertools.product(_BATCHES, _SIDES)
    for batch, n in sorted(sizes, key=lambda size: size[0] * size[1] ** 3):
        for variant in (form, form.fast):
            found.setdefault(variant.route((batch, n, n), dtype, device), (variant, batch, n))
    return found


def fullest_route(form, dtype, device, suffix=""):
    """A (form, batch, n) for the Cholesky route of large batches, with work for the whole card."""
    routes = large_routes(form, dtype, device)
    form, batch, n = routes.get("warpgroups" + suffix) or routes["tiles" + suffix]
    return form, max(batch, multiprocessors(device)), n


def multiprocessors(device):
    if device == "cuda":
        return torch.cuda.get_device_properties().multi_processor_count
    return _EMULATED_MULTIPROCESSORS


def panel_block_rows(dtype):
    """How many rows of a narrow QR panel one thread block holds in its registers."""
    return 4096 // np.dtype(dtype).itemsize


def narrow_panel_regimes(dtype, device):
    """Rows and a batch for each way to factor a narrow panel. The emulator must lack clusters."""
    block, count = panel_block_rows(dtype), multiprocessors(device)
    if device == "cuda":  # A cluster would take fewer rows as a wide panel.
        return {"several blocks": (40 * block + 37, 5), "streaming": (block * count + 37, 2)}
    rows = {"one block": block, "several blocks": block + 37, "streaming": block * count + 37}
    return {regime: (each, 3) for regime, each in rows.items()}


def panel_regimes(dtype, device):
    """For each way that this card has to factor a QR panel of 35 columns: rows, and a batch."""
    block, count = panel_block_rows(dtype), multiprocessors(device)
    wide = {
        "wide": (261, count),
        "wide, sharing a multiprocessor": (261 if dtype == "float32" else 133, count + 1),
        "cluster": (2 * block + 37, 2),
    }
    return wide | (narrow_panel_regimes(dtype, device) if device == "cuda" else {})


def sample(backend, items, count, *labels):
    """All of `items`, but only `count` of them for the emulator. `labels` seed the choice."""
    items = list(items)
    if backend.thorough or not backend.emulated:
        return items
    return [items[i] for i in backend.rng(*labels).permutation(len(items))[:count]]


def repeated_complaints(backend, form, a, batch, names=("random",)):
    """Complaints about a batch that repeats the matrices `a`. Copies must get the same bits."""
    operands, copies = form.operands(a), np.arange(batch) % len(a)
    outputs = backend.run(form, *(x[copies] for x in operands))
    firsts = [x[: len(a)] for x in outputs]
    complaints = form.complaints(operands, firsts, names)
    if not same_bits(outputs, [x[copies] for x in firsts]):
        complaints.append(f"{form} {a.dtype} {batch} of {a.shape[1:]}: copies differ")
    return complaints
