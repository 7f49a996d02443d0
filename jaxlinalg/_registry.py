"""Operations that are described after `import jaxlinalg`, for adapters that must know them all.

PyTorch's operators have to exist before a tracer meets them, whichever module is imported first.
"""

import threading
from collections.abc import Callable

from jaxlinalg._description import Operation

_operations: list[Operation] = []
_subscribers: list[Callable[[Operation], None]] = []
_lock = threading.RLock()


def add(operation: Operation) -> None:
    with _lock:
        _operations.append(operation)
        for subscriber in _subscribers:
            subscriber(operation)


def subscribe(subscriber: Callable[[Operation], None]) -> None:
    """Call `subscriber` with each operation that has been added, or will be."""
    with _lock:
        _subscribers.append(subscriber)
        for operation in _operations:
            subscriber(operation)
