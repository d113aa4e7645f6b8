"""Holds a user's rule to account: if it raises, hangs or breaks the graph, the error names it."""

import contextlib
import signal
import threading
import traceback
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn

import onnx
import onnx_ir as ir

from hexopt.base.errors import ModelError, RuleError
from hexopt.expr.facts import ShapeError, equal
from hexopt.graph.edit import label
from hexopt.graph.shapes import Analysis
from hexopt.ops import Unsupported
from hexopt.rewrite.builder import Builder
from hexopt.rewrite.rule import Rule

LONGEST_CALL_SECONDS = 30.0  # of processor time


class _Broken(Exception):
    """What a rule has built cannot stand in the graph."""


def failure(error: BaseException, file: str) -> str:
    """An exception in a user's file, on one line."""
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file]
    return f"{type(error).__name__}{f' on line {lines[-1]}' if lines else ''}: {' '.join(str(error).split())}"


def blame(rule: Rule, node: ir.Node, error: Exception, analysis: Analysis) -> NoReturn:
    if isinstance(error, RuleError | ModelError):
        raise error
    if rule.file is None:
        _blame_the_model(node, analysis)
        error.add_note(f"This is a bug in hexopt's rule {rule.name}; --skip {rule.name} avoids it.")
        raise error
    what = f"broke the graph: {error}" if isinstance(error, _Broken) else f"raised {failure(error, rule.file)}"
    where = f"{node.op_type} node {label(node)!r}"
    raise RuleError(f"rule {rule.name!r} of {rule.file}, at {where}, {what}; fix it, or --skip it") from error


def _blame_the_model(root: ir.Node, analysis: Analysis) -> None:
    """A rule may take for granted that the nodes it matches can run."""
    for node in root.graph or ():
        try:
            analysis.lower(node)
        except ShapeError as error:
            raise ModelError(f"{node.op_type} node {label(node)!r} is invalid: {error}; export it again") from None
        except Unsupported:
            pass


@contextlib.contextmanager
def time_limit() -> Iterator[None]:
    """Only the main thread can be interrupted."""
    if threading.current_thread() is not threading.main_thread() or not hasattr(signal, "setitimer"):
        yield
        return

    def expire(*_: object) -> None:
        raise TimeoutError(f"it has not returned after {LONGEST_CALL_SECONDS:g} s, and seems to loop forever")

    previous = signal.signal(signal.SIGVTALRM, expire)
    signal.setitimer(signal.ITIMER_VIRTUAL, LONGEST_CALL_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)


def check(build: Builder, replacements: Sequence[Any]) -> None:
    if len(replacements) != len(build.results) or not all(isinstance(each, ir.Value | None) for each in replacements):
        raise _Broken(f"it must return {len(build.results)} value(s), or None")
    for node in build.nodes:
        _check_node(build, node)
    for old, new in zip(build.results, replacements, strict=True):
        if new is not None and new is not old:
            _check_defined(build, new)
            before, after = build.analysis.get(old), build.analysis.get(new)
            if before and after:
                sizes = zip(before.shape, after.shape, strict=False)
                differ = len(before.shape) != len(after.shape) or any(equal(a, b).truth is False for a, b in sizes)
                if differ or before.dtype != after.dtype:
                    raise _Broken(f"{before.dtype}{list(before.shape)} became {after.dtype}{list(after.shape)}")


def _check_defined(build: Builder, value: ir.Value) -> None:
    if value.graph is None:
        raise _Broken(f"{value.name!r} is not in the graph")
    last = max(build.editor.place(node) for result in build.results if (node := result.producer()))
    if (node := value.producer()) and node.graph is build.anchor.graph and build.editor.place(node) >= last:
        raise _Broken(f"it uses {value.name!r}, which makes a cycle or is computed too late")


def _check_node(build: Builder, node: ir.Node) -> None:
    for value in filter(None, node.inputs):
        _check_defined(build, value)
    if node.domain != "":
        return
    if not onnx.defs.has(node.op_type, build.opset):
        raise _Broken(f"there is no operator {node.op_type}; give a custom operator a domain")
    infos = {value.name or "": build.analysis.get(value) for value in filter(None, node.inputs)}
    schema, proto = onnx.defs.get_schema(node.op_type, build.opset), ir.serde.serialize_node(node)
    types = {
        name: onnx.helper.make_tensor_type_proto(info.dtype, None) if info else onnx.TypeProto()
        for name, info in infos.items()
    }
    try:
        onnx.shape_inference.infer_node_outputs(schema, proto, types)
    except onnx.checker.ValidationError as error:
        raise _Broken(f"its {node.op_type} is invalid: {' '.join(str(error).split())}") from error
    except (onnx.shape_inference.InferenceError, ValueError):
        pass  # it has not been told the shapes
    try:
        build.analysis.lower(node)
    except ShapeError as error:
        raise _Broken(f"its {node.op_type} is invalid: {error}") from error
    except Unsupported:
        pass
