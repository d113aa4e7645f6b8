"""Check that two models give the same results."""

import argparse
import dataclasses
import json

from hexopt.cli.output import Status, first_few, print_summary


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("a", metavar="A", help="the reference, run on ONNX Runtime's CPU provider")
    parser.add_argument("b", metavar="B", help="the model to check")
    parser.add_argument(
        "--device", default="cpu", help="where B runs: cpu (the default), cuda, or sim, the simulated GPU"
    )
    parser.add_argument(
        "--inputs",
        action="append",
        default=[],
        metavar="FEED.npz",
        help="the inputs of one run, by name; may be repeated (default: draw inputs)",
    )


def run(arguments: argparse.Namespace) -> Status:
    from hexopt.verifier import verify

    found = verify(arguments.a, arguments.b, device=arguments.device, inputs=arguments.inputs)
    if arguments.json:
        print(json.dumps(dataclasses.asdict(found)))
    else:
        rows = [("device", found.device)]
        if found.relative_error is not None:
            rows.append(("relative error", f"{found.relative_error:.1e} ({found.precision} bound: {found.bound:.1e})"))
        if found.sensitivity is not None:
            rows.append(("sensitivity", f"{found.sensitivity:.1e}, from rounding the operands of A's products"))
        if found.launches is not None:
            rows.append(("launches", str(found.launches)))
        if found.host_nodes is not None:
            rows.append(("nodes on the CPU", ", ".join(first_few(found.host_nodes)) or "none"))
        rows += [("difference", difference) for difference in first_few(found.differences)]
        print_summary(f"{arguments.b} {'agrees with' if found.ok else 'DIFFERS from'} {arguments.a}", rows)
    return Status.DONE if found.ok else Status.DIFFERENT
