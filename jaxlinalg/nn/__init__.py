"""Forward kernels for inference, on float32 and bfloat16 arrays of any supported framework.

On the CPU, and wherever it is differentiated, an operation runs its plain formula in the caller's
framework instead.
"""

from jaxlinalg.nn._rms_norm import rms_norm as rms_norm
