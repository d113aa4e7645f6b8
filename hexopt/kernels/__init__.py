"""From a lazy tensor to the CUDA kernel that stores it."""

from hexopt.kernels.gpu import Gpu
from hexopt.kernels.kernel import Kernel
from hexopt.kernels.scheduling import has_tuned_schedule, schedule

__all__ = ["Gpu", "Kernel", "has_tuned_schedule", "schedule"]
