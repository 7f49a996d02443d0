"""One suite for every back end: the CPU, the kernel emulator and the GPU."""

import os

# These are read when a library loads, so they come before any import of one. Parallel workers must
# neither claim the GPU's memory nor start a BLAS thread for each core.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("MKL_NUM_THREADS", "1")
os.environ.setdefault("JAX_NUM_CPU_DEVICES", "4")  # for sharding
