"""Runs all of ONNX's own operator cases through `hexopt.optimize` and the provider.

    python -m tools.conformance [--device sim] [--jobs N] [PATTERN]

It fails if a case that stock ONNX Runtime passes is wrong or raises, or if too few run wholly on the device.
"""

import argparse
import multiprocessing
import os
import re
import sys
import warnings
from collections import defaultdict
from collections.abc import Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace

from hexopt.expr.scalar import TYPES
from hexopt.graph.load import load
from hexopt.ops.functions import has_function
from hexopt.ops.registry import defined
from hexopt.passes.families import CONTROL_FLOW
from hexopt.passes.placement import is_device_control_flow, obstacles
from tools.onnx_cases import Case, all_cases

LEAST_SHARE = 0.95  # of each group
LEAST_ON_DEVICE = 1200  # of all the cases, as ONNX gives them

AS_GIVEN = "with no run-time axes or shapes"
RUN_TIME_SIZES = "with run-time axes or shapes"
CONSTANT_SIZES = "with those made constants"


@dataclass(frozen=True)
class Verdict:
    name: str
    stock_passes: bool
    group: str | None  # None if the case is not expected to run on the device
    fault: str | None = None  # how it is wrong, or what it raises
    left_behind: str | None = None  # why some of it runs on the CPU provider

    @property
    def miss(self) -> str | None:
        """Why it does not count as running wholly on the device."""
        excuse = "" if self.stock_passes else "stock ONNX Runtime fails too: "
        return self.left_behind or (self.fault and excuse + self.fault)


def is_supported(case: Case) -> bool:
    """Whether it has only operators and types that docs/operators.md names."""
    graph, own = case.model.graph, {*defined(), *CONTROL_FLOW}
    return all(value.type.tensor_type.elem_type in TYPES for value in (*graph.input, *graph.output)) and all(
        not node.domain and (node.op_type in own or has_function(node.op_type, case.opset)) for node in graph.node
    )


def judge(case: Case, group: str | None) -> Verdict:
    stock_passes = case.stock_passes()
    # A case from an opset that ONNX Runtime does not know may mean something else in an older one.
    if not is_supported(case) or (case.is_backdated and not stock_passes):
        group = None
    verdict = Verdict(case.name, stock_passes, group)
    if not stock_passes and group is None:
        return verdict
    result = None
    try:
        result = case.optimized(precision="fp32")
        outputs, on_cpu = result.run_on_device()
    except Exception as error:  # ONNX Runtime's errors have no common base class
        fault = " ".join(str(error).split())[-200:]
        return replace(verdict, fault=fault, left_behind=_refusal(result) if result else None)
    left_behind = (_refusal(result) or f"{', '.join(sorted(set(on_cpu)))} on the CPU provider") if on_cpu else None
    return replace(verdict, fault=case.mismatch(outputs), left_behind=left_behind)


def _refusal(case: Case) -> str | None:
    """Why the first node that the device cannot run is such."""
    model = load(case.model)
    for node, reason in obstacles(model).items():
        if not is_device_control_flow(node, case.opset):
            return f"{node.op_type}: {reason}"
    return None


def _verdicts(position: int) -> list[Verdict]:
    case = all_cases()[position]
    if not (sizes := case.size_inputs()):
        return [judge(case, AS_GIVEN)]
    constant = replace(case.with_constants(sizes), name=f"{case.name} (constant {', '.join(sorted(sizes))})")
    return [judge(case, RUN_TIME_SIZES), judge(constant, CONSTANT_SIZES)]


def _print_by_reason(reasons: Iterable[tuple[str, str]]) -> None:
    names = defaultdict(list)
    for name, reason in reasons:
        names[reason].append(name.removeprefix("test_"))
    for reason in sorted(names):
        print(f"  {reason}\n      {', '.join(names[reason])}")


def report(verdicts: Sequence[Verdict], least_on_device: int = 0) -> bool:
    """Prints the results, and says whether they meet the targets."""
    passed = [verdict for verdict in verdicts if verdict.stock_passes]
    faults = [(verdict.name, verdict.fault) for verdict in passed if verdict.fault]
    print(
        f"Stock ONNX Runtime passes {len(passed)} of {len(verdicts)} runs; hexopt is wrong or fails in {len(faults)}."
    )
    _print_by_reason(faults)
    enough = True
    for group in (AS_GIVEN, RUN_TIME_SIZES, CONSTANT_SIZES):
        if members := [verdict for verdict in verdicts if verdict.group == group]:
            misses = [(each.name, each.miss) for each in members if each.miss]
            share = 1 - len(misses) / len(members)
            print(
                f"Of {len(members)} cases {group}, {len(members) - len(misses)} run wholly on the device: {share:.1%}."
            )
            _print_by_reason(misses)
            enough &= share >= LEAST_SHARE
    on_device = sum(each.group in (AS_GIVEN, RUN_TIME_SIZES) and not each.miss for each in verdicts)
    print(f"In all, {on_device} cases as ONNX gives them are right and run wholly on the device.")
    return enough and on_device >= least_on_device and not faults


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pattern", nargs="?", default="", help="run only the cases whose name this expression matches")
    parser.add_argument("--device", choices=["sim", "cuda"], default="sim")
    parser.add_argument("--jobs", type=int, default=min(os.cpu_count() or 1, 8), help="how many processes to use")
    options = parser.parse_args(arguments)
    os.environ["HEXOPT_DEVICE"] = options.device
    warnings.filterwarnings("ignore", ".*runs no node")
    chosen = [position for position, case in enumerate(all_cases()) if re.search(options.pattern, case.name)]
    if not chosen:
        parser.error(f"no case matches {options.pattern!r}")
    # Collecting the cases is slow, so the workers inherit them.
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("fork")) as pool:
        verdicts = [verdict for found in pool.map(_verdicts, chosen, chunksize=8) for verdict in found]
    return 0 if report(verdicts, 0 if options.pattern else LEAST_ON_DEVICE) else 1


if __name__ == "__main__":
    sys.exit(main())
