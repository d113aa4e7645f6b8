"""Users' rules. A rule file is a Python program, and loading it runs it."""

import dataclasses
import os
import runpy
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from hexopt.base.errors import RuleError
from hexopt.rewrite import auditing, from_onnxscript
from hexopt.rewrite.rule import Rule


def load_rules(sources: Iterable[object]) -> list[Rule]:
    """Each source is the path of a rule file, a rule, or an onnxscript rule or set of rules."""
    rules: list[Rule] = []
    for position, source in enumerate(sources):
        if isinstance(source, str | os.PathLike):
            file, defined = os.fspath(source), _run(Path(source))
        else:
            file, defined = "the call", {f"rule_{position}": source}
        found: dict[int, tuple[str, object]] = {}  # a rule may stand alone and in a list as well
        for key, value in defined.items():
            for name, each in _rules(key, value):
                found.setdefault(id(each), (name, each))
        if not found:
            raise RuleError(f"{file} gives no rules; define one with @hexopt.rules.rule, as docs/rules.md shows")
        for name, each in found.values():
            ours = each if isinstance(each, Rule) else from_onnxscript.adapt(each, name)
            rules.append(dataclasses.replace(ours, file=file))
    return rules


def _run(path: Path) -> dict[str, object]:
    if not path.is_file():
        raise RuleError(f"the rule file {path} does not exist; check the path")
    try:
        return runpy.run_path(os.fspath(path), run_name="hexopt_rules")
    except (Exception, SystemExit) as error:
        raise RuleError(f"the rule file {path} fails to load: {auditing.failure(error, os.fspath(path))}") from error


def _rules(name: str, value: object) -> Iterator[tuple[str, object]]:
    """The rules in a variable, each with a name in case it has none of its own."""
    # A file that has onnxscript's rules has imported it. Importing it here would take a second.
    onnxscript = sys.modules.get("onnxscript.rewriter.pattern")
    if isinstance(value, Rule) or (onnxscript and isinstance(value, onnxscript.RewriteRule)):
        yield name, value
    elif onnxscript and isinstance(value, onnxscript.RewriteRuleSet):
        yield from _rules(name, value.rules)
    elif isinstance(value, list | tuple):
        for position, each in enumerate(value):
            yield from _rules(f"{name}_{position}", each)
