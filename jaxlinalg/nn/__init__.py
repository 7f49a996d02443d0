"""Forward kernels for inference, on float32 and bfloat16 arrays of any supported framework.

On the CPU, and wherever it is differentiated, an operation runs its plain formula in the caller's
framework instead.
"""

from jaxlinalg.nn._attention import attention as attention
from jaxlinalg.nn._delta_scan import delta_scan as delta_scan
from jaxlinalg.nn._gated_delta_net import gated_delta_net as gated_delta_net
from jaxlinalg.nn._rms_norm import rms_norm as rms_norm
