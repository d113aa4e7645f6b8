"""From lazy tensors to the CUDA kernels that store them."""

from hexopt.kernels.gpu import Gpu
from hexopt.kernels.grid import Grid
from hexopt.kernels.kernel import Kernel
from hexopt.kernels.schedule import Target
from hexopt.kernels.scheduling import launches_for
from hexopt.kernels.templates import draw, scan, scatter, top_k  # noqa: F401 (each registers its schedule)

__all__ = ["Gpu", "Grid", "Kernel", "Target", "launches_for"]
