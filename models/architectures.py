"""The zoo's kernels on each generation of GPU: they must compile, spill nothing, and fit its shared memory."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import chain, zip_longest

from hexopt.base.errors import DeviceError
from hexopt.ep import nvrtc
from hexopt.ep.caching import cache
from hexopt.graph.load import Source, load
from hexopt.kernels.gpu import gpu_named
from hexopt.planner.programs import stages_of
from hexopt.planner.sizes import shapes_from_feed
from hexopt.verifier.inputs import Feed
from models.synthetic.builder import Arrays

ARCHITECTURES = (80, 89, 90, 120)


@dataclass(frozen=True)
class Build:
    """A kernel for the first model of GPU that has an architecture."""

    architecture: int
    source: str  # without its comments, which name the operators
    name: str
    threads: int
    shared_bytes: int  # dynamic ones
    precision: str = field(compare=False)
    origin: str = field(compare=False)

    def fault(self, problem: str) -> str:
        return f"{self.origin} in {self.precision} for sm_{self.architecture}: {self.name} {problem}"


def builds_of(optimized: Source, feed: Arrays, name: str, precision: str) -> list[Build]:
    model, given = load(optimized), Feed("the usual inputs", dict(feed))
    _, stages = stages_of(model, gpu_named(None), "all", shapes_from_feed(model, given), given)
    builds = []
    for architecture in ARCHITECTURES:
        calls = (call for stage in stages for call in stage.program(gpu_named(f"sm_{architecture}")).calls)
        for kernel, node in {call.kernel.source: (call.kernel, call.node.name) for call in calls}.values():
            code = re.sub(r"(?m)^ *//.*\n", "", kernel.source), kernel.name, kernel.threads, kernel.shared_bytes
            builds.append(Build(architecture, *code, precision, f"node {node!r} of {name}"))
    return builds


def sample_of(builds: Collection[Build], most: int | None) -> list[Build]:
    """A family is a schedule with its tiling, in one precision. The families take turns, and so do the architectures
    within each, starting with another one from family to family. The longest sources go first."""
    families: defaultdict[tuple[str, str], defaultdict[int, list[Build]]] = defaultdict(lambda: defaultdict(list))
    for each in sorted(builds, key=lambda each: (-len(each.source), each.source, each.architecture)):
        families[each.precision, each.name][each.architecture].append(each)
    queues = []
    for number, family in enumerate(families.values()):
        first = number % len(ARCHITECTURES)
        queues.append(_in_turns(family[each] for each in (*ARCHITECTURES[first:], *ARCHITECTURES[:first])))
    return _in_turns(queues)[:most]


def _in_turns(queues: Iterable[list[Build]]) -> list[Build]:
    return list(filter(None, chain(*zip_longest(*queues))))


def faults_of(builds: Collection[Build], compiled: Collection[Build], jobs: int) -> Iterator[str]:
    """Of the builds that are not `compiled`, only the dynamic shared memory is known."""
    with ThreadPoolExecutor(jobs) as pool:
        logs: Mapping[Build, str] = dict(zip(compiled, pool.map(_log_of, compiled), strict=True))
    for build in builds:
        log = logs.get(build, "")
        if build in logs and not re.search(r"\d+ bytes spill stores", log):
            yield build.fault(f"does not compile: {log}")
        elif spilled := sum(map(int, re.findall(r"(\d+) bytes spill stores", log))):
            yield build.fault(f"spills {spilled} bytes")
        needed = build.shared_bytes + sum(map(int, re.findall(r"(\d+) bytes smem", log)))
        if needed > (limit := gpu_named(f"sm_{build.architecture}").shared_bytes):
            yield build.fault(f"needs {needed} bytes of shared memory, and the card has {limit}")


def _log_of(build: Build) -> str:
    architecture = nvrtc.architecture_for(divmod(build.architecture, 10))
    name = cache.entry_name("log", build.source, architecture, *nvrtc.OPTIONS, nvrtc.compiler_version())
    try:
        return cache.cached(name, lambda: nvrtc.compile_source(build.source, architecture).log.encode()).decode()
    except DeviceError as error:
        return str(error)
