"""Builds the two native libraries. Both are optional: the optimizer needs neither."""

from glob import glob

from setuptools import Extension, setup

# Lets loops over floats vectorize without changing any result.
EXACT_VECTOR_MATH = ["-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math"]


def library(name: str, folder: str, suffix: str, flags: list[str]) -> Extension:
    """A plain shared library, opened with ctypes. It does not link to Python."""
    return Extension(
        name,
        sources=sorted(glob(f"{folder}/*.{suffix}")),
        depends=sorted(glob(f"{folder}/*.h")),
        extra_compile_args=[*flags, "-g0", "-fvisibility=hidden", "-Wall", "-Wextra"],
        # The simulator exports the driver's own names, which must not resolve to a real libcuda.
        extra_link_args=["-pthread", "-Wl,-Bsymbolic"],
        libraries=["dl"],
        optional=True,
    )


setup(
    ext_modules=[
        library("hexopt.ep._bridge", "hexopt/ep/native", "c", ["-std=gnu11", "-O2"]),
        library("hexopt.sim._simulator", "hexopt/sim/native", "cpp", ["-std=c++17", "-O3", *EXACT_VECTOR_MATH]),
    ]
)
