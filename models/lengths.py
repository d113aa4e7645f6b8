"""What is asked of a model whose output is as long as its own arithmetic decides.

Rounding may not change that length. It may change the values a good deal, so those are compared in strict float32.
"""

import tempfile
from collections.abc import Mapping
from pathlib import Path

from hexopt import optimize, plan, sim
from hexopt.base.wording import first_few
from hexopt.graph.load import load
from hexopt.verifier.agreement import BOUNDS, Agreement
from hexopt.verifier.runner import Runner
from models.simulation import Simulation, conflict_faults, placement_faults
from models.synthetic.builder import Arrays


def simulate_lengths(original: Path, optimized: Path, usual: Arrays, short: Mapping[str, Arrays]) -> Simulation:
    """Only the `short` inputs run. `hexopt plan` counts the launches on the `usual` one, and is held to a run."""
    found, agreement = Simulation(), Agreement(BOUNDS["fp32"])
    with tempfile.TemporaryDirectory(prefix="hexopt-") as scratch:
        reference = Runner(original, load(original), "cpu", Path(scratch, "original"))
        optimize(original, strict := Path(scratch, "strict.onnx"), precision="fp32")
        exact, rounding = (Runner(path, load(path), "sim", Path(scratch, path.stem)) for path in (strict, optimized))
        for size, feed in short.items():
            results = exact.run(feed)
            for name, wanted in reference.run(feed).items():
                agreement.compare(f"{size}: output {name!r}", wanted, results[name])
        size, feed = next(iter(short.items()))
        with sim.recording() as launches:
            rounded = rounding.run(feed)
        for name, wanted in reference.run(feed).items():
            if rounded[name].shape != wanted.shape:
                found.faults.append(f"{size}: rounding turns the shape {wanted.shape} into {rounded[name].shape}")
        found.faults += [*placement_faults(exact), *placement_faults(rounding), *conflict_faults(launches)]
    if (planned := plan(optimized, inputs=feed).launches) != len(launches):
        found.faults.append(f"{size}: the plan has {planned} launches, and the simulator counted {len(launches)}")
    found.launches["usual"] = plan(optimized, inputs=usual).launches
    found.relative_error = agreement.relative_error
    found.faults += first_few(agreement.differences)
    return found
