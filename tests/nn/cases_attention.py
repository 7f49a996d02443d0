"""attention on each kernel, with wrapped rings, every mask, and NaN in each slot that is unused."""

import numpy as np

from jaxlinalg import nn
from tests.nn.case import FLOATS, Case, normal

INT32 = np.iinfo(np.int32)


def seen_slots(shape, capacity, length=None, span=None, causal=False, window=None, scale=None):
    """Yields an item, a token and the slots that it sees, straight from the definition."""
    batch, tokens = shape[:2]
    lengths = np.broadcast_to(capacity if length is None else length, batch).tolist()
    spans = np.broadcast_to((0, -1) if span is None else span, (batch, 2)).tolist()
    for b, (count, (first, last)) in enumerate(zip(lengths, spans, strict=True)):
        held = np.arange(max(0, count - capacity), max(0, count))
        for t in range(tokens):
            p, j = count - tokens + t, held
            if causal:
                j = j[(j <= p) | (first <= j) & (j <= last) & (first <= p <= last)]
            if window is not None:
                j = j[j > p - window]
            yield b, t, j % capacity


def reference(q, k, v, *, scale=None, **masks):
    heads, depth = q.shape[2:]
    read = np.arange(heads) * k.shape[2] // heads
    out = np.zeros(q.shape)
    for b, t, slots in seen_slots(q.shape, k.shape[1], **masks):
        for kv_head in np.unique(read) if len(slots) else ():
            scores = q[b, t, read == kv_head] @ k[b, slots, kv_head].T
            scores *= depth**-0.5 if scale is None else scale
            weights = np.exp(scores - scores.max(1, keepdims=True))
            weights /= weights.sum(1, keepdims=True)
            out[b, t, read == kv_head] = weights @ v[b, slots, kv_head]
    return out


def case(tokens, heads, capacity, depth, dtype, length=None, span=None, **options):
    """`heads` is (Hq, Hkv). `dtype` may be q's and the cache's. A list of lengths is a batch."""
    traits = {name: options.pop(name) for name in ("transformed", "large") if name in options}
    q_dtype, cache_dtype = (dtype, dtype) if isinstance(dtype, str) else dtype
    batch = len(length) if isinstance(length, list) else 1
    given = {"length": length, "span": span}
    integers = {name: np.array(x, np.int32) for name, x in given.items() if x is not None}

    def make(rng):
        q = normal(rng, (batch, tokens, heads[0], depth), q_dtype)
        k, v = normal(rng, (2, batch, capacity, heads[1], depth), cache_dtype)
        unused = np.ones((batch, capacity), bool)
        for b, _, slots in seen_slots(q.shape, capacity, **integers, **options):
            unused[b, slots] = False
        k[unused] = v[unused] = np.nan
        return {"q": q, "k": k, "v": v} | integers

    sizes = (batch, tokens, *heads, capacity, depth)
    name = "-".join(["x".join(map(str, sizes)), q_dtype, cache_dtype, *integers, *options])
    shared = ("span",) if np.ndim(span) == 1 else ()
    return Case(name, nn.attention, reference, make, options, shared, **traits)


MIXED = [FLOATS, FLOATS[::-1]]
DEPTHS = (64, 128, 256, 512)

CASES = [
    case(3, (4, 2), 10, 8, "float32", [7, 23], (4, 5), causal=True, window=6, transformed=True),
    # Decode: split keys, a wrapped ring, and a depth that fills each kernel or is odd.
    *(case(1, (4, 1), 150, depth, dtype, 207) for dtype in FLOATS for depth in DEPTHS),
    *(case(2, (3, 2), 70, d, t, [33, 99], causal=True) for t in FLOATS for d in (1, 72, 257)),
    # Prefill. A negative scale keeps Hopper on the portable kernels.
    *(case(17, (2, 1), 70, depth, "float32", 99, causal=True) for depth in DEPTHS),
    *(case(17, (2, 1), 140, depth, "bfloat16", 199, scale=-0.1) for depth in DEPTHS),
    *(case(9, (2, 1), 300, depth, "bfloat16", 350, causal=True) for depth in DEPTHS[:3]),
    case(17, (1, 1), 1100, 64, "bfloat16", 1050),
    case(150, (1, 1), 150, 33, "bfloat16", causal=True),
    *(case(1, (rows, 1), 40, 24, dtype) for dtype in FLOATS for rows in (16, 17)),
    *(case(1, (rows, 1), 140, 40, dtypes, scale=2.0) for dtypes in MIXED for rows in (8, 41)),
    # The masks. Some rows see nothing: they precede position 0, or the oldest key.
    *(
        case(tokens, (2, 3), 45, 16, dtype, [4, 30, 100], span, **masks)
        for tokens, dtype in [(7, "float32"), (70, "bfloat16")]
        for span, masks in [
            (None, {"causal": True}),
            (None, {"window": 3}),
            ([(-2, 1), (25, 28), (95, 200)], {"causal": True, "window": 20}),
        ]
    ),
    # Lengths and spans that are out of range.
    *(
        case(tokens, (2, 1), 37, 8, dtype, [0, -5, INT32.min, INT32.max], span, causal=True)
        for tokens, dtype in [(2, "float32"), (20, "bfloat16")]
        for span in (None, (INT32.min, INT32.max))
    ),
    *(case(1, (8, 2), 32768, 128, dtype, [40000], large=True) for dtype in FLOATS),
    case(1, (16, 8), 4096, 256, "bfloat16", [1, 1000, 4096, 5000], window=3000, large=True),
    case(100, (2, 1), 20000, 64, "float32", causal=True, large=True),
    *(case(300, (6, 2), 600, d, "bfloat16", [300, 700], causal=True, large=True) for d in DEPTHS),
]
