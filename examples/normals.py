"""Estimate the surface normal at each point of a scan of a million points.

The normal is the direction in which a point's neighbours spread least: the first eigenvector of
their 3x3 covariance. A scanner's points lie on a grid, which gives the neighbours. PyTorch.
"""

import argparse
import math

import torch
from common import choose_device, print_gain, wait_for_torch
from torch import Tensor

import jaxlinalg

TUBE = 0.4  # The radius of the torus's tube; its ring has radius 1.
COMPARED = 2**14  # On a GPU, torch.linalg.eigh cannot take a much larger batch.


def scan_torus(side: int, device: str) -> tuple[Tensor, Tensor]:
    """A grid of points, with noise of a twentieth of their spacing, and the true normals."""
    angles = torch.arange(side, device=device) * (2 * math.pi / side)
    u, v = torch.meshgrid(angles, angles, indexing="ij")
    ring = torch.stack([u.cos(), u.sin(), torch.zeros_like(u)], -1)
    normals = torch.stack([u.cos() * v.cos(), u.sin() * v.cos(), v.sin()], -1)
    return ring + TUBE * (normals + angles[1] / 20 * torch.randn_like(ring)), normals


def covariances(points: Tensor) -> Tensor:
    """Of each 3x3 window of the grid, which wraps around."""
    shifts = [(i, j) for i in (-1, 0, 1) for j in (-1, 0, 1)]
    window = torch.stack([points.roll(shift, (0, 1)) for shift in shifts], -2)
    window -= window.mean(-2, keepdim=True)
    return (window.mT @ window).flatten(0, 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=1000, help="of the grid (%(default)s)")
    side = parser.parse_args().side
    if side < 3:
        parser.error(f"--side needs to be at least 3; got {side}")
    device = choose_device(torch.cuda.is_available())
    torch.manual_seed(0)
    points, truth = scan_torus(side, device)
    spread = covariances(points)

    normals = jaxlinalg.eigh(spread).eigenvectors[..., 0]

    cosines = (normals * truth.flatten(0, 1)).sum(-1).abs()
    degrees = cosines.clamp(max=1).acos().rad2deg()
    print(f"{len(normals):,} normals of a noisy torus")
    print(f"  off by {degrees.median():.2f} degrees at the median, and {degrees.max():.2f} at most")
    timed = spread if device == "cuda" else spread[: 4 * COMPARED]
    ways = {
        "jaxlinalg.eigh": lambda: jaxlinalg.eigh(timed)[1],
        f"torch.linalg.eigh, {COMPARED} at a time": lambda: torch.cat(
            [torch.linalg.eigh(part)[1] for part in timed.split(COMPARED)]
        ),
    }
    print_gain(f"{len(timed):,} eigendecompositions", device, wait_for_torch, ways)


if __name__ == "__main__":
    main()
