"""Model each handwritten digit as a Gaussian, with all three factorizations, in JAX and PyTorch.

The 1,797 images of 8x8 pixels that scikit-learn ships give one 64x64 covariance per digit:

- eigh finds the strokes along which each digit varies most;
- cholesky gives the likelihood of an image under each digit's Gaussian;
- qr gives an orthonormal basis for a few examples of each digit, to measure distances from.

Run it with `make demo`. It uses the GPU if there is one.
"""

from typing import Any

import jax
import numpy as np
import torch
from common import choose_device, median_seconds
from numpy.typing import NDArray
from sklearn.datasets import load_digits  # type: ignore[import-untyped]

import jaxlinalg

Array = NDArray[Any]
Factors = tuple[Array, ...]

PIXELS = 64
EXAMPLES = 20  # Per digit, for the basis.
RIDGE = 0.02  # Some pixels are never inked, which leaves the plain covariances singular.


def as_tuple(result: Any) -> tuple[Any, ...]:
    return result if isinstance(result, tuple) else (result,)


def from_jax(op: str, a: Array) -> tuple[Factors, float, str]:
    """Written for one matrix; under vmap it is still a single call to a batched kernel."""
    function = jax.jit(jax.vmap(getattr(jaxlinalg, op)))
    device = choose_device(jax.default_backend() == "gpu")
    x = jax.device_put(a, jax.devices(device)[0])
    factors = tuple(np.asarray(part) for part in as_tuple(function(x)))
    seconds = median_seconds(lambda: function(x), jax.block_until_ready)
    return factors, seconds, device


def from_torch(op: str, a: Array) -> tuple[Factors, float, str]:
    """The same function takes a tensor, and returns tensors on its device."""
    function = getattr(jaxlinalg, op)
    x = torch.from_numpy(a).to(choose_device(torch.cuda.is_available()))
    factors = tuple(part.numpy(force=True) for part in as_tuple(function(x)))
    wait = torch.get_device_module(x.device).synchronize
    seconds = median_seconds(lambda: function(x), lambda _: wait())
    return factors, seconds, x.device.type


def residual(op: str, a: Array, factors: Factors) -> float:
    """The worst relative distance between a matrix and the product of its factors."""
    first, last = factors[0].astype(np.float64), factors[-1].astype(np.float64)
    if op == "eigh":
        product = (last * first[:, None, :]) @ last.mT
    else:
        product = first @ (first.mT if op == "cholesky" else last)
    return float((np.linalg.matrix_norm(product - a) / np.linalg.matrix_norm(a)).max())


def factor_everything(inputs: dict[str, Array]) -> dict[str, Factors]:
    print(f"{'':9}{'batch':12}{'called from':19}{'device':8}{'residual':10}{'time':>9}  kernel")
    results: dict[str, Factors] = {}
    agree = True
    for op, a in inputs.items():
        for caller, run in (("jax.jit(jax.vmap)", from_jax), ("torch", from_torch)):
            factors, seconds, device = run(op, a)
            print(
                f"{op:9}{'x'.join(map(str, a.shape)):12}{caller:19}{device:8}"
                f"{residual(op, a, factors):<10.1e}{1e6 * seconds:6.0f} us  "
                f"{jaxlinalg.route(op, a.shape, a.dtype, device=device)}"
            )
            agree &= all(map(np.array_equal, results.setdefault(op, factors), factors))
    print(f"\nJAX and PyTorch returned {'the same' if agree else 'different'} bits.")
    return results


def draw(images: Array) -> None:
    """Print 8x8 images with values in [0, 1], side by side."""
    shades = np.array(list(" .:+*#@"))
    pictures = shades[(images.clip(0, 1) * (len(shades) - 1)).round().astype(int)]
    for line in pictures.reshape(-1, 8, 8).swapaxes(0, 1):
        print("".join("".join(row) for row in line))


def show_strokes(means: Array, variances: Array, strokes: Array) -> None:
    step = 1.5 * np.sqrt(variances[:, -1:]) * strokes[:, :, -1]
    print("\neigh: the mean digits, moved each way along their leading eigenvectors\n")
    draw(means - step)
    print()
    draw(means + step)


def likeliest(images: Array, means: Array, factor: Array) -> Array:
    whitened = np.linalg.solve(factor, (images - means[:, None]).mT)
    log_determinant = 2 * np.log(factor.diagonal(0, -2, -1)).sum(-1, keepdims=True)
    return np.asarray(((whitened**2).sum(-2) + log_determinant).argmin(0))


def nearest_span(images: Array, basis: Array) -> Array:
    return np.asarray(((images @ basis) ** 2).sum(-1).argmax(0))


def main() -> None:
    pixels, labels = load_digits(return_X_y=True)
    images = (pixels / pixels.max()).astype(np.float32)
    unseen = np.arange(len(images)) % 4 == 0
    by_digit = [images[~unseen & (labels == digit)] for digit in range(10)]

    means = np.stack([group.mean(0) for group in by_digit])
    covariances = np.stack([np.cov(group.T) + RIDGE * np.eye(PIXELS) for group in by_digit])
    covariances = covariances.astype(np.float32)
    examples = np.stack([group[:: len(group) // EXAMPLES][:EXAMPLES].T for group in by_digit])

    print(f"{(~unseen).sum()} handwritten digits, one float32 matrix for each of the 10 classes\n")
    results = factor_everything({"eigh": covariances, "cholesky": covariances, "qr": examples})
    show_strokes(means, *results["eigh"])

    images, labels = images[unseen], labels[unseen]
    by_gaussian = np.mean(likeliest(images, means, results["cholesky"][0]) == labels)
    by_span = np.mean(nearest_span(images, results["qr"][0]) == labels)
    print(f"\nOf {len(images)} images that the models have not seen:")
    print(f"cholesky: {by_gaussian:.1%} are read correctly by the likeliest Gaussian")
    print(f"qr:       {by_span:.1%} by the nearest span of {EXAMPLES} examples")


if __name__ == "__main__":
    main()
