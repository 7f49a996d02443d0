"""Forward kernels for inference, on float32 and bfloat16 arrays of any supported framework.

On the CPU, and wherever it is differentiated, an operation runs its plain formula in the caller's
framework instead.
"""

from jaxlinalg.nn._argmax import argmax as argmax
from jaxlinalg.nn._attention import attention as attention
from jaxlinalg.nn._delta_scan import delta_scan as delta_scan
from jaxlinalg.nn._fourier_features import fourier_features as fourier_features
from jaxlinalg.nn._gated_delta_net import gated_delta_net as gated_delta_net
from jaxlinalg.nn._gelu import gelu as gelu
from jaxlinalg.nn._kv_append import kv_append as kv_append
from jaxlinalg.nn._qkv_norm_rope_cache import qkv_norm_rope_cache as qkv_norm_rope_cache
from jaxlinalg.nn._quantize_q8_1 import quantize_q8_1 as quantize_q8_1
from jaxlinalg.nn._rms_norm import rms_norm as rms_norm
from jaxlinalg.nn._rope import rope as rope
from jaxlinalg.nn._softmax import softmax as softmax
from jaxlinalg.nn._weighted_sum import weighted_sum as weighted_sum
