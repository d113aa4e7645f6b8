"""Check that this machine can run models, and say how to mend what it cannot."""

import argparse
import dataclasses
import json

from hexopt.cli.output import Status, print_summary


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", help="cuda, or sim, which needs no GPU (default: HEXOPT_DEVICE, or else cuda)")


def run(arguments: argparse.Namespace) -> Status:
    from hexopt.doctor import examine
    from hexopt.ep.device import default_kind

    kind = arguments.device or default_kind()
    findings = list(examine(kind))
    problems = sum(each.cure is not None for each in findings)
    if arguments.json:
        print(json.dumps({"ok": not problems, "findings": [dataclasses.asdict(each) for each in findings]}))
    else:
        rows = []
        for each in findings:
            rows.append((each.subject, f"{'FAIL' if each.cure else 'ok  '}  {each.found}"))
            rows += [("", f"fix:  {each.cure}")] if each.cure else []
        print_summary(f"hexopt {'cannot' if problems else 'can'} run models on {kind}", rows)
    return Status.DIFFERENT if problems else Status.DONE
