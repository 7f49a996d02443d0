"""Symmetric tridiagonal matrices that are hard for eigensolvers. A reduction leaves them alone."""

import numpy as np


def hard_tridiagonals(n, dtype, rng):
    eps, ones, i = float(np.finfo(dtype).eps), np.ones(n), np.arange(n)

    def scattered(decades):
        return rng.choice([-1, 1], n) * eps ** (decades * rng.random(n))

    def glued(order, glue):
        return abs(i % order - order // 2), np.where(i % order == order - 1, glue, 1)

    down = np.geomspace(1, eps**4, n)
    valley = np.maximum(down, down[::-1])
    diagonals = {
        "one, two, one": (2 * ones, ones),
        "Clement": (0 * ones, np.sqrt((i + 1) * (n - 1 - i))),
        "Wilkinson": (abs(i - n // 2), ones),
        "glued": glued(21, np.sqrt(eps)),
        "barely glued": glued(21, 10 * eps),
        "many glued": glued(5, 3 * eps),
        "graded down": (down, down),
        "graded up": (down[::-1], down[::-1]),
        "graded valley": (valley, valley),
        "scattered": (scattered(1), scattered(1)),
        "widely scattered": (scattered(6), scattered(6)),
        "scattered couplings": (0 * ones, scattered(2)),
        "nearly the identity": (ones, eps / 3 * ones),
        "pairs": (0 * ones, np.where(i % 2, eps, 1)),
        "zero modes at walls": (0 * ones, np.where((i + i // 17) % 2, 1e-4, 1)),
        "equal sites": (i % 2, np.sqrt(eps) * ones),
        "values near the noise": (i == 0, eps * ones),
        "many blocks": (rng.integers(-1, 2, n), rng.integers(0, 2, n)),
    }
    return {
        name: (np.diag(1.0 * d) + np.diag(e[:-1], 1) + np.diag(e[:-1], -1)).astype(dtype)
        for name, (d, e) in diagonals.items()
    }


def equal_wells(n):
    """They lie far below their block's scale and barely couple: double cannot tell them apart."""
    i, couplings = np.arange(1, n), np.full(n - 1, 2.0**-25)
    return np.diag([1, *(i % 16 == 0) * 2.0**-23]) + np.diag(couplings, 1) + np.diag(couplings, -1)
