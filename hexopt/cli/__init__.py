"""The command line: one module a command. A command imports what is slow to import only when it runs."""

import argparse
import io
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


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> NoReturn:
        from importlib import metadata

        print("hexopt", metadata.version("hexopt"))
        parser.exit()


def main(argv: Sequence[str] | None = None) -> int:
    parser = _Parser(prog="hexopt", description="Optimize ONNX models, and check the result.")
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for command in (optimize, verify, plan, bench, tune, bisect, passes, doctor):
        name = command.__name__.rpartition(".")[2]
        subparser = commands.add_parser(name, help=command.__doc__, description=command.__doc__)
        command.add_arguments(subparser)
        subparser.add_argument("--json", action="store_true", help="print the result as one JSON object")
        subparser.set_defaults(run=command.run)
    logging.getLogger("onnx_ir").setLevel(logging.ERROR)  # it warns of the same oddity each time that it copies a model
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # its encoding may lack the letters of a name
    try:
        arguments = parser.parse_args(argv)
        status = int(arguments.run(arguments))
        sys.stdout.flush()
        return status
    except BrokenPipeError:  # as under `| head`
        _finish_output()
        return Status.READER_GONE
    except HexoptError as error:
        return _failed(str(error))
    except MemoryError as error:
        return _failed(f"out of memory ({str(error) or 'no detail'}); free some, or use smaller inputs")
    except OSError as error:
        _finish_output()
        return _failed(f"{error}; check the output, and the folder for temporary files (TMPDIR)")
    except KeyboardInterrupt:
        print("hexopt: interrupted", file=sys.stderr)
        return Status.INTERRUPTED


def _failed(cause: str) -> Status:
    print(f"hexopt: error: {printable(' '.join(cause.splitlines()))}", file=sys.stderr)
    return Status.BAD_INPUT


def _finish_output() -> None:
    """Drops what cannot be written, or Python's last flush would complain of it."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
