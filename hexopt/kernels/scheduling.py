"""Which schedule a tensor gets."""

from collections.abc import Sequence

from hexopt.kernels import map as map_
from hexopt.kernels import matmul, rows
from hexopt.kernels.gpu import Gpu
from hexopt.kernels.kernel import Kernel
from hexopt.ops import Tensor


def schedule(output: Tensor, gpu: Gpu, precision: str, operators: Sequence[str]) -> Kernel:
    """The kernel that stores `output`, which is not empty. It is right for all sizes that the facts' guards accept."""
    if (product := matmul.find_product(output)) and matmul.fits_tensor_cores(product, precision):
        return matmul.schedule(output, product, gpu, operators)
    if (frame := rows.find_frame(output)) and not rows.prefers_one_thread_a_row(output, frame):
        return rows.schedule(output, frame, operators)
    return map_.schedule(output, operators)


def has_tuned_schedule(output: Tensor) -> bool:
    """Whether the products and reductions in `output` can each be computed once, by a schedule made for them."""
    return bool(matmul.find_product(output) or rows.find_frame(output))
