"""A device that compiles nothing and runs nothing. The bridge takes it for a real GPU."""

import os
import re
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from hexopt.ep import device

NAME = "null"
_SOURCE = Path(__file__).with_name("null_driver.c")
_HEADER = Path(device.__file__).with_name("native") / "cuda_abi.h"


class NullDevice(device.Simulator):
    def __init__(self, ordinal: int) -> None:
        with tempfile.TemporaryDirectory(prefix="hexopt-") as folder:
            device.Device.__init__(self, _build_driver(Path(folder)), ordinal)
        self.variants = 0  # how many have been loaded
        self._functions: dict[str, int] = {}

    def load_all(self, kernels: Sequence[tuple[str, str, int]]) -> list[device.LoadedKernel]:
        self.variants += 1
        functions = (self._functions.setdefault(source, len(self._functions) + 1) for source, _, _ in kernels)
        return list(map(device.LoadedKernel, functions))


def install() -> NullDevice:
    """Makes it the default device of this process."""
    device.KINDS[NAME], os.environ["HEXOPT_DEVICE"] = NullDevice, NAME
    opened = device.open_device(NAME)
    assert isinstance(opened, NullDevice)
    return opened


def _build_driver(folder: Path) -> str:
    header, defined = _HEADER.read_text(), re.findall(r"^CUresult (\w+)", _SOURCE.read_text(), re.MULTILINE)
    new_handles = [f"{name}*" for name in re.findall(r"typedef struct \w+\* (\w+);", header)]
    aliases = [
        f"-Wl,--defsym={name}={'create' if first_parameter in new_handles else 'succeed'}"
        for name, first_parameter in re.findall(r"F\((cu\w+), \(([^,)]*)", header)
        if name not in defined
    ]
    library = str(folder / "null_driver.so")
    options = ["-O2", "-shared", "-fPIC", f"-I{_HEADER.parent}", *aliases]
    subprocess.run([os.environ.get("CC", "cc"), *options, str(_SOURCE), "-o", library], check=True)
    return library
