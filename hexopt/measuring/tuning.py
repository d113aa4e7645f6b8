"""`hexopt tune`: the fastest correct candidate for each fused node, stored for later sessions."""

import time
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from statistics import median
from typing import Any

from hexopt.base.errors import DeviceError, UsageError
from hexopt.base.options import check_choice
from hexopt.base.progress import announce
from hexopt.base.wording import first_few
from hexopt.bisection.excerpts import Example
from hexopt.ep import winners
from hexopt.ep.device import KINDS, Device, Simulator, open_device
from hexopt.ep.timing import Profiler, Stopwatch
from hexopt.graph.load import Source
from hexopt.kernels.candidates import NAMES
from hexopt.kernels.gpu import Winner, gpu_named
from hexopt.measuring import sessions
from hexopt.measuring.contest import Attempt, Contest
from hexopt.measuring.profile import modelled
from hexopt.measuring.sampling import ONCE, WARM_UP, Amount, Budget
from hexopt.measuring.sites import Site, examples_of, sites_in
from hexopt.measuring.workload import Workload, workload_of
from hexopt.planner.programs import programs_of
from hexopt.verifier.runner import RunError

NOISE = 0.02  # a smaller share of a time is no gain, and no loss
_COMPARED = Budget(10, 500, 1.0)
_FOR_A_PLAIN_MODEL = "to get every winner, run the file from `hexopt optimize`, or this one with ORT_DISABLE_ALL"


@dataclass(frozen=True)
class TunedNode:
    node: str
    operators: tuple[str, ...]
    count: int  # of the nodes that it stands for
    usual: Attempt
    candidates: tuple[Attempt, ...]
    winner: Attempt | None  # if a candidate beat the usual schedule


@dataclass(frozen=True)
class Tuning:
    ok: bool  # whether the tuned model's results are right
    device: str
    card: str
    input_shapes: dict[str, tuple[int, ...]]
    nodes: tuple[TunedNode, ...]
    untuned: Amount | None  # a run of the whole model, if anything won
    tuned: Amount | None
    stored_in: str | None
    notes: tuple[str, ...]


def tune(
    source: Source,
    *,
    device: str = "cuda",
    candidates: Collection[str] = (),
    seconds: float | None = None,
    **keywords: Any,
) -> Tuning:
    """`candidates` are patterns of the names to try. The `keywords` are those of `Workload`."""
    deadline = None if seconds is None else time.monotonic() + seconds
    if unknown := [pattern for pattern in candidates if not any(fnmatchcase(name, pattern) for name in NAMES)]:
        raise UsageError(f"no candidate matches {unknown[0]!r}; some are {', '.join(first_few(NAMES[::-1]))}")
    names = [name for name in NAMES if any(fnmatchcase(name, pattern) for pattern in candidates or ["*"])]
    opened = _open(device)
    path = winners.check_storable(opened)
    with workload_of(source, opened.sm, **keywords) as workload:
        tuner = _Tuner(workload, device, opened)
        nodes = dict(tuner.nodes(names, deadline))
        found = {replace(key, schedules=(n.winner.schedule,) if n.winner else ()): n for key, n in nodes.items()}
        is_kept = tuner.holds_as_a_whole(list(found)) if any(each.schedules for each in found) else bool(found)
    if is_kept:
        winners.store(opened, {winner: _remarks(node) for winner, node in found.items()})
        workload.notes += [_FOR_A_PLAIN_MODEL] if workload.was_plain else []
    return Tuning(
        ok=tuner.is_right,
        device=device,
        card=opened.name,
        input_shapes=workload.shapes,
        nodes=tuple(nodes.values()),
        untuned=tuner.untuned,
        tuned=tuner.tuned,
        stored_in=str(path) if is_kept else None,
        notes=tuple(workload.notes),
    )


def _open(kind: str) -> Device:
    check_choice("device", kind, KINDS)
    try:
        return open_device(kind)
    except DeviceError as error:
        if not isinstance(error.__cause__, DeviceError):
            raise
        cure = "run it on the GPU that will run the model, which also works untuned"
        raise DeviceError(f"tuning needs a GPU, and there is no usable one ({error.__cause__}); {cure}") from error


def _remarks(node: TunedNode) -> dict[str, Any]:
    measured = {"usual_seconds": node.usual.seconds, "seconds": (node.winner or node.usual).seconds}
    return {"usual": node.usual.schedule} | (measured if node.usual.seconds is not None else {})


def _size(amount: Amount) -> float:
    return amount.seconds or amount.instructions or 0


class _Tuner:
    def __init__(self, workload: Workload, kind: str, device: Device) -> None:
        self._workload, self._kind, self._device, self._notes = workload, kind, device, workload.notes
        self.is_right = True
        self.untuned: Amount | None = None
        self.tuned: Amount | None = None

    def nodes(self, names: Collection[str], deadline: float | None) -> Iterator[tuple[Winner, TunedNode]]:
        workload, sites = self._workload, self._sites(names)
        profiler = Profiler(self._device, cold=True)
        examples = examples_of(sites, Example(workload.model, workload.feed))
        for done, site in enumerate(sites):
            if done and deadline is not None and time.monotonic() > deadline:
                self._notes.append(f"time ran out with {len(sites) - done} of {len(sites)} nodes left, the cheapest")
                return
            announce(f"node {done + 1} of {len(sites)}")
            try:
                if (example := next(examples, None)) is None:  # there are no more after a failure
                    raise RunError("it cannot run by itself")
                contest = Contest(example, workload.saved(example.model), site, self._kind, self._device, profiler)
                usual, *others = contest.attempts(site.offered)
            except RunError as error:
                self._notes.append(f"node {site.node!r} was not tuned: {error}")
                continue
            best = min((each for each in others if not each.rejection), key=_size, default=None)
            winner = best if best and _size(best) < (1 - NOISE) * _size(usual) else None
            yield site.key, TunedNode(site.node, site.operators, len(site.nodes), usual, tuple(others), winner)

    def _sites(self, names: Collection[str]) -> list[Site]:
        """The costliest first, by the cost model."""
        announce("listing the candidates")
        gpu = replace(self._device.for_schedules(), preferred=())
        placing = gpu_named(self._device.sm)
        programs = programs_of(self._workload.model, self._workload.feed, placing, lambda _: gpu)
        sites = [replace(site, offered=[n for n in site.offered if n in names]) for site in sites_in(programs)]
        calls = (call for program in programs for call in program.calls)
        costs = [(c.node, k.modelled_seconds or 0) for c, k in zip(calls, modelled(programs, gpu), strict=True)]
        if not (sites := [site for site in sites if site.offered]):
            self._notes.append("no node has a candidate to try at these sizes")
        return sorted(sites, key=lambda site: -sum(seconds for node, seconds in costs if node in site.nodes))

    def holds_as_a_whole(self, found: Sequence[Winner]) -> bool:
        """A node alone meets other caches than within its model, and none of its neighbours."""
        announce("running the whole model, untuned and tuned")
        try:
            untuned, tuned = self._session([]), self._session(found)
            if differences := self._workload.check(tuned.run()).differences:
                raise RunError(differences[0])
            self.untuned, self.tuned = self._compare(untuned, tuned)
        except RunError as error:
            self.is_right = False
            self._notes.append(f"nothing was stored, since the tuned model is wrong: {error}")
            return False
        if is_slower := _size(self.tuned) > (1 + NOISE) * _size(self.untuned):
            self._notes.append("nothing was stored, since the model as a whole got slower")
        return not is_slower

    def _session(self, found: Sequence[Winner]) -> sessions.Session:
        workload = self._workload
        with winners.trying(found):
            return sessions.Session(workload.files["optimized"], sessions.hexopt_on(self._kind), workload.feed.arrays)

    def _compare(self, a: sessions.Session, b: sessions.Session) -> tuple[Amount, Amount]:
        """In turns, so that a drifting clock rate favours neither."""
        stopwatch, is_simulated = Stopwatch(self._device), isinstance(self._device, Simulator)

        def both() -> tuple[float, float]:
            return stopwatch(a.run), stopwatch(b.run)

        if not is_simulated:
            WARM_UP.collect(both)
        first, second = zip(*(ONCE if is_simulated else _COMPARED).collect(both), strict=True)
        return Amount.of(median(first), self._device), Amount.of(median(second), self._device)
