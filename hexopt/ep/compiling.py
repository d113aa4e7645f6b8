"""Many kernels compiled at once, on every core. NVRTC runs without the interpreter's lock."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from hexopt.base.progress import status_line
from hexopt.ep import nvrtc

_PROGRESS = "hexopt: compiling kernels, {} of {}"
_MOST_THREADS = 16  # each can hold a few hundred megabytes


def images_of(kernels: Sequence[tuple[str, str]], architecture: str) -> list[bytes]:
    """Each kernel is a source and a name. Only those that the disk does not have are compiled."""
    images = {kernel: image for kernel in kernels if (image := nvrtc.stored_image(kernel[0], architecture))}
    # The longest go first, so that none is left to finish alone.
    missing = sorted({*kernels} - {*images}, key=lambda kernel: (-len(kernel[0]), kernel))

    def build(kernel: tuple[str, str]) -> bytes:
        return nvrtc.image(kernel[0], architecture, kernel[1])

    if missing:
        with status_line() as show, _mapper(len(missing)) as each:
            show(_PROGRESS.format(0, len(missing)))
            for done, (kernel, image) in enumerate(zip(missing, each(build, missing), strict=True), 1):
                images[kernel] = image
                show(_PROGRESS.format(done, len(missing)))
    return [images[kernel] for kernel in kernels]


@contextmanager
def _mapper(jobs: int) -> Iterator[Callable[..., Iterator[bytes]]]:
    with ThreadPoolExecutor(min(jobs, len(os.sched_getaffinity(0)), _MOST_THREADS), "hexopt-nvrtc") as pool:
        try:
            pool.submit(int)
        except RuntimeError:  # an exit handler may run a session, but may start no thread
            yield map
        else:
            yield pool.map
