"""`hexopt bench`: the latency of a model before and after optimizing, on every provider, once its results are right."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from statistics import median
from typing import Any

from hexopt.base.errors import DeviceError, UsageError
from hexopt.base.options import Options, check_choice
from hexopt.base.progress import announce
from hexopt.ep.bridge import PROVIDER_NAME
from hexopt.ep.device import Device, Simulator, default_kind, open_device
from hexopt.ep.timing import Stopwatch
from hexopt.ep.winners import gpu_for
from hexopt.graph.edit import subgraphs
from hexopt.graph.load import Source
from hexopt.kernels.gpu import gpu_named, model_named
from hexopt.measuring import profile, sessions
from hexopt.measuring.profile import KernelProfile
from hexopt.measuring.sampling import ONCE, WARM_UP, Amount, Budget, Clock, host_clock, p99
from hexopt.measuring.sessions import Session
from hexopt.measuring.workload import Workload, workload_of
from hexopt.planner.programs import programs_of
from hexopt.verifier.runner import RunError
from hexopt.verifier.verification import check_device

_TIMED = Budget(10, 1000, 2.0)
_PROFILED = Budget(5, 50, 2.0)


@dataclass(frozen=True)
class Latency:
    provider: str
    model: str  # "original" or "optimized"
    status: str = "ok"  # or "differs" or "failed", and then nothing was timed
    problem: str | None = None
    relative_error: float | None = None
    clock: str | None = None  # "host", "events" or "simulator"
    runs: int = 0
    median_seconds: float | None = None
    p99_seconds: float | None = None
    instructions: int | None = None  # in place of those two, on the simulator


@dataclass(frozen=True)
class Benchmark:
    ok: bool  # whether the optimized model is right on the CPU provider and on hexopt's
    device: str
    card: str | None  # the GPU that measured anything
    modelled_gpu: str  # whose nominal rates give the rooflines and the modelled times
    precision: str
    input_shapes: dict[str, tuple[int, ...]]
    resident: bool
    latencies: tuple[Latency, ...]
    modelled_seconds: float  # of all the planned launches
    kernels: tuple[KernelProfile, ...]
    notes: tuple[str, ...]


def bench(
    source: Source,
    *,
    device: str | None = None,
    gpu: str | None = None,
    providers: Collection[str] = (),
    runs: int | None = None,
    resident: bool = False,
    **keywords: Any,
) -> Benchmark:
    """With no `device`, it is the GPU if there is a usable one. The `keywords` are those of `Workload`."""
    Options(gpu=gpu)
    if runs is not None and runs < 1:
        raise UsageError(f"--runs is {runs}; give 1 or more")
    peers = sessions.other_providers()
    for name in providers:
        check_choice("provider", name, [*peers, PROVIDER_NAME])
    kind, opened, notes = _open(device)
    if resident and opened and kind != default_kind():
        raise UsageError(f"--resident puts the inputs where HEXOPT_DEVICE says, so set that to {kind}")
    rated = model_named(gpu) if gpu or not opened else profile.model_like(opened)
    architecture = opened.sm if opened else gpu

    with workload_of(source, architecture, **keywords) as workload:
        timer = _Timer(workload, opened, Budget(runs, runs) if runs else None, resident)
        chosen = (name for name in peers if name in providers or not providers)
        latencies = [each for name in chosen for each in timer.peer(name)]
        announce("planning")
        programs = programs_of(
            workload.model,
            workload.feed,
            gpu_named(architecture),
            lambda domain: gpu_for(domain, opened) if opened else gpu_named(gpu),
        )
        kernels = planned = list(profile.modelled(programs, gpu_named(rated)))
        if any(map(subgraphs, workload.model.graph)):
            notes.append("the modelled time leaves out what is inside control flow")
        if opened:
            latency, session = timer.measure("optimized", sessions.hexopt_on(kind))
            latencies.append(latency)
            if session:
                announce("profiling")
                budget = ONCE if isinstance(opened, Simulator) else _PROFILED
                kernels = profile.measured(planned, session.run, opened, budget, notes)
                if not kernels:
                    notes.append("hexopt launched no kernel, so its row says nothing of the GPU; see `hexopt plan`")

    ours = (each for each in latencies if each.model == "optimized" and each.provider in (sessions.CPU, PROVIDER_NAME))
    return Benchmark(
        ok=all(each.status == "ok" for each in ours),
        device=kind,
        card=opened.name if opened and not isinstance(opened, Simulator) else None,
        modelled_gpu=rated,
        precision=workload.precision,
        input_shapes=workload.shapes,
        resident=resident,
        latencies=tuple(latencies),
        modelled_seconds=sum(each.modelled_seconds or 0 for each in planned),
        kernels=tuple(kernels),
        notes=(*notes, *workload.notes),
    )


def _open(kind: str | None) -> tuple[str, Device | None, list[str]]:
    if kind is None:
        try:
            return "cuda", open_device("cuda"), []
        except DeviceError as error:
            return "cpu", None, [f"no time was measured on a GPU: {error.__cause__ or error}"]
    check_device(kind)
    return kind, None if kind == "cpu" else open_device(kind), []


class _Timer:
    def __init__(self, workload: Workload, device: Device | None, budget: Budget | None, resident: bool) -> None:
        self._workload, self._device, self._budget, self._resident = workload, device, budget, resident

    def peer(self, name: str) -> Iterator[Latency]:
        """One session lives at a time, so that none takes memory or cores from another."""
        for role in self._workload.files:
            yield self.measure(role, sessions.peer(name, self._workload.precision))[0]

    def measure(self, role: str, providers: sessions.Providers) -> tuple[Latency, Session | None]:
        """There is a session only if its results are right."""
        workload, found = self._workload, Latency(providers[0][0], role)
        announce(f"the {role} model on {found.provider}")
        try:
            session = Session(workload.files[role], providers, workload.feed.arrays)
            agreement = workload.check(session.run())
            found = replace(found, relative_error=agreement.relative_error)
            if agreement.differences:
                return replace(found, status="differs", problem=agreement.differences[0]), None
            return self._timed(found, session), session
        except RunError as error:
            return replace(found, status="failed", problem=str(error)), None

    def _timed(self, found: Latency, session: Session) -> Latency:
        is_simulated = isinstance(self._device, Simulator)
        is_on_device = found.provider in ((PROVIDER_NAME,) if is_simulated else sessions.ON_THE_GPU)
        device = self._device if is_on_device else None
        run = session.resident() if self._resident and found.provider in sessions.ON_THE_GPU else session.run
        clock: Clock = Stopwatch(device) if device else host_clock
        if device and is_simulated:
            amount = Amount.of(median(ONCE.collect(lambda: clock(run))), device)
            return replace(found, clock="simulator", runs=1, instructions=amount.instructions)
        WARM_UP.collect(lambda: clock(run))
        samples = (self._budget or _TIMED).collect(lambda: clock(run))
        found = replace(found, clock="events" if device else "host", runs=len(samples))
        return replace(found, median_seconds=median(samples), p99_seconds=p99(samples))
