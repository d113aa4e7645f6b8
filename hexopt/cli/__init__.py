"""The command line: one module a command. A command imports what is slow to import only when it runs."""

import argparse
import logging
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from hexopt.base.errors import HexoptError, UsageError
from hexopt.base.wording import printable
from hexopt.cli import bench, bisect, doctor, optimize, passes, plan, tune, verify
from hexopt.cli.output import Status


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}; see `{self.prog} --help`")


def main(argv: Sequence[str] | None = None) -> int:
    parser = _Parser(prog="hexopt", description="Optimize ONNX models, and check the result.")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for command in (optimize, verify, plan, bench, tune, bisect, passes, doctor):
        name = command.__name__.rpartition(".")[2]
        subparser = commands.add_parser(name, help=command.__doc__, description=command.__doc__)
        command.add_arguments(subparser)
        subparser.add_argument("--json", action="store_true", help="print the result as one JSON object")
        subparser.set_defaults(run=command.run)
    logging.getLogger("onnx_ir").setLevel(logging.ERROR)  # it warns of the same oddity each time that it copies a model
    try:
        arguments = parser.parse_args(argv)
        status = int(arguments.run(arguments))
        sys.stdout.flush()
        return status
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python's last flush would complain
        return Status.READER_GONE
    except HexoptError as error:
        print(f"hexopt: error: {printable(' '.join(str(error).splitlines()))}", file=sys.stderr)
        return Status.BAD_INPUT
    except KeyboardInterrupt:
        print("hexopt: interrupted", file=sys.stderr)
        return Status.INTERRUPTED
