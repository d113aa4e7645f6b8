"""One fused node on a device under each of its candidates in turn."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, replace
from statistics import median

import numpy as np

from hexopt.base.errors import DeviceError
from hexopt.base.progress import announce
from hexopt.bisection.excerpts import Example
from hexopt.ep.device import Device, Simulator
from hexopt.ep.programs.calls import Call
from hexopt.ep.programs.program import Program
from hexopt.ep.timing import Profiler
from hexopt.ep.winners import gpu_for, trying
from hexopt.graph import fused
from hexopt.kernels.candidates import GENERIC
from hexopt.kernels.products.tickets import CLEARING
from hexopt.measuring import sessions
from hexopt.measuring.judging import Outputs, difference
from hexopt.measuring.sampling import ONCE, Amount, Budget
from hexopt.measuring.sites import Site
from hexopt.planner.programs import programs_of
from hexopt.verifier.agreement import precision_of
from hexopt.verifier.runner import RunError

_TIMED = Budget(7, 50, 0.1)


@dataclass(frozen=True)
class Attempt(Amount):
    schedule: str = ""
    rejection: str | None = None


class Contest:
    def __init__(self, example: Example, path: str, site: Site, kind: str, device: Device, profiler: Profiler) -> None:
        """`path` holds the example's model. The profiler must be a cold one."""
        self._example, self._path, self._site = example, path, site
        self._providers, self._device, self._profiler = sessions.hexopt_on(kind, placement="all"), device, profiler
        self._precision = precision_of(example.model, on_device=True)

    def attempts(self, names: Sequence[str]) -> Iterator[Attempt]:
        """The first is the usual schedule's. Raises a `RunError` if that or the generic one fails."""
        programs = {name: self._programs(name) for name in (GENERIC, None, *names)}
        kernels = [call.kernel for each in programs.values() for program in each for call in program.calls]
        with suppress(DeviceError):  # all at once, on every core; one that does not compile fails again in its turn
            self._loaded = self._device.load_all([(each.source, each.name, each.shared_bytes) for each in kernels])
        generic = self._session(GENERIC).run()
        usual, amount = self._time(self._session(None), programs[None])
        own = (call.kernel.name for program in programs[None] for call in program.calls if self._counts(call))
        rejection = difference(generic, usual, usual, self._precision)
        yield Attempt(**vars(amount), schedule="+".join(dict.fromkeys(own)), rejection=rejection)
        for name in names:
            announce(f"timing {name}")
            try:
                got, amount = self._time(self._session(name), programs[name])
                rejection = difference(generic, usual, got, self._precision)
            except RunError as error:
                rejection = str(error)
            yield Attempt(schedule=name, rejection=rejection) if rejection else Attempt(**vars(amount), schedule=name)

    def _trying(self, name: str | None) -> AbstractContextManager[None]:
        winners = [] if name is None else [replace(self._site.key, schedules=(name,))]
        return trying(winners, on_excerpts=not self._site.is_first)

    def _programs(self, name: str | None) -> list[Program]:
        model, feed, device = self._example.model, self._example.feed, self._device
        with self._trying(name):
            return programs_of(model, feed, device.for_schedules(), lambda domain: gpu_for(domain, device), "all")

    def _session(self, name: str | None) -> sessions.Session:
        with self._trying(name):
            return sessions.Session(self._path, self._providers, self._example.feed.arrays)

    def _time(self, session: sessions.Session, programs: Sequence[Program]) -> tuple[Outputs, Amount]:
        """Every run must give the same bits. The casts around a node with bfloat16 operands are not counted."""
        calls = [call for program in programs for call in program.calls]

        def run() -> tuple[Outputs, float]:
            with self._profiler.recording() as laps:
                outputs = session.run()
            if [lap.kernel for lap in laps] != [call.kernel.name for call in calls]:
                raise RunError(f"the session ran other kernels: {', '.join(lap.kernel for lap in laps) or 'none'}")
            return outputs, sum(lap.seconds for lap, c in zip(laps, calls, strict=True) if self._counts(c))

        def again() -> float:
            outputs, seconds = run()
            if not all(np.array_equal(outputs[name], first[name], equal_nan=True) for name in first):
                raise RunError("its result changes from run to run")
            return seconds

        first, _ = run()
        budget = ONCE if isinstance(self._device, Simulator) else _TIMED
        return first, Amount.of(median(budget.collect(again)), self._device)

    def _counts(self, call: Call) -> bool:
        """In the whole model, an earlier node's launch clears the tickets, if there is one."""
        return call.node.domain == fused.DOMAIN and (self._site.is_first or call.kernel.name != CLEARING)
