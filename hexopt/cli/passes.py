"""List every pass and rule, in the order in which they run."""

import argparse
import json

from hexopt.cli.arguments import add_repeatable
from hexopt.cli.output import Status, print_summary


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_repeatable(parser, "--rules", "list this file's rules too")


def run(arguments: argparse.Namespace) -> Status:
    from hexopt.passes.pipelines import catalogue
    from hexopt.rewrite.rule_files import load_rules

    stages = {title: stage for title, stage in catalogue(load_rules(arguments.rules)).items() if stage}
    if arguments.json:
        print(json.dumps({step.name: step.summary for stage in stages.values() for step in stage}))
        return Status.DONE
    for title, stage in stages.items():
        print_summary(title, [(step.name, step.summary + step.limits) for step in stage])
    return Status.DONE
