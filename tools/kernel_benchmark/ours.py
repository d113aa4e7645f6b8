"""hexopt's side: the one kernel that a session runs for a case."""

import math
import os
import re
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from unittest import mock

import hexopt
from hexopt import sim
from hexopt.ep import nvrtc
from hexopt.kernels.gpu import gpu_named
from hexopt.planner.report import Launch
from hexopt.verifier.runner import Runner
from tools.kernel_benchmark.cases import CASES, Case, Gemv, Rows, check
from tools.kernel_benchmark.counts import Counts, Resources


@dataclass(frozen=True)
class Setting:
    case: str
    gpu: str
    candidate: str = ""  # a schedule to take in place of the cost model's

    @property
    def name(self) -> str:
        return " ".join(filter(None, (self.gpu, self.case, self.candidate)))

    @property
    def architecture(self) -> str:
        return nvrtc.architecture_for(divmod(gpu_named(self.gpu).architecture, 10))


SETTINGS = (
    *(Setting(case, gpu) for gpu in ("a100", "h100") for case in CASES),
    *(Setting(case, "h100", "wgmma_128x128") for case in ("matmul_vit", "matmul_whisper")),
    *(Setting(case, "h100", "wgmma_attention_64x64") for case in ("attention_bert", "attention_whisper")),
)


def run(setting: Setting) -> tuple[Launch, sim.Counters]:
    """The result is checked."""
    case = CASES[setting.case]
    arrays = case.arrays()
    feed = {name: array for name, array in arrays.items() if name not in case.weights}
    model = hexopt.optimize(case.model(arrays), gpu=setting.gpu).model
    environment = {"HEXOPT_SIM_GPU": setting.gpu, "HEXOPT_SCHEDULES": setting.candidate}
    with mock.patch.dict(os.environ, environment), tempfile.TemporaryDirectory(prefix="hexopt-") as scratch:
        runner = Runner(model, model, "sim", Path(scratch, "case"))
        with sim.recording() as launches:
            result = runner.run(feed)["y"]
        runner.host_nodes()  # which ends its profile, while the folder is there
    check(result, case.expected(arrays), f"hexopt's {setting.name}")
    gpu = gpu_named(setting.gpu)
    with mock.patch("hexopt.planner.planning.gpu_named", lambda _: replace(gpu, preferred=(setting.candidate,))):
        (planned,), (launch,) = hexopt.plan(model, inputs=feed, gpu=setting.gpu).kernels, launches
    assert launch.kernel == planned.schedule, f"{launch.kernel} ran in place of {planned.schedule}"
    return planned, launch.counters


def count(setting: Setting) -> Counts:
    launch, counters = run(setting)
    log = nvrtc.compile_source(launch.source, setting.architecture).log
    resources = Resources.of(log, launch.threads, launch.shared_bytes, gpu_named(setting.gpu))
    return Counts.of(launch.schedule, tile_of(CASES[setting.case], launch), counters, resources)


def tile_of(case: Case, launch: Launch) -> list[int]:
    """Rows by columns or keys. Else one figure: the columns of a GEMV, the elements of a map, or whole rows."""
    if sides := re.search(r"(\d+)x(\d+)", launch.schedule):
        return [int(side) for side in sides.groups()]
    if isinstance(case, Gemv):
        return [case.columns // launch.blocks]
    assert isinstance(case, Rows)
    return [math.ceil(case.rows * (case.columns if launch.schedule == "map" else 1) / launch.blocks)]
