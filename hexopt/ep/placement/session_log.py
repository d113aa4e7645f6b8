"""Tells ONNX Runtime's log which nodes of a session stay behind, and why."""

import os
import warnings
from collections.abc import Mapping
from enum import IntEnum

import onnx_ir as ir

from hexopt.ep import ort_api
from hexopt.ep.bridge import PROVIDER_NAME
from hexopt.ep.ort_api import Handle
from hexopt.ep.placement.placing import ARITHMETIC
from hexopt.ep.placement.verdict import Verdict
from hexopt.graph import fused
from hexopt.graph.edit import label

_MOST_IN_THE_WARNING = 3
_OPERATOR_DOMAINS = ("", "ai.onnx", "ai.onnx.ml", "com.microsoft", fused.DOMAIN)


def may_be_inlined(node: ir.Node) -> bool:
    """Whether it may call a function of the model's, which ONNX Runtime will inline and offer again."""
    return node.domain not in _OPERATOR_DOMAINS


class Severity(IntEnum):
    """Members of OrtLoggingLevel."""

    INFO = 1
    WARNING = 2


class SessionLog:
    """ONNX Runtime asks about a graph several times as it rewrites it, and never says which time is the last."""

    def __init__(self, default_logger: Handle) -> None:
        self._default_logger = default_logger
        self._left: dict[str, str] = {}  # the reason for each node, by what the log calls it
        self._tentative: list[str] = []  # they stand unless the main graph is offered again
        self._notes: dict[str, None] = {}
        self._runs_something = self._is_written = False

    def record(self, graph: ir.Graph, left: Mapping[ir.Node, str], verdict: Verdict, *, is_body: bool) -> None:
        if not is_body:
            while self._tentative:
                self._left.pop(self._tentative.pop(), None)
        for node, reason in left.items():
            called = f"{label(node)!r} ({node.op_type}{f' in {graph.name!r}' if is_body else ''})"
            self._left.setdefault(called, reason)
            if not is_body and may_be_inlined(node):
                self._tentative.append(called)
        self._notes |= dict.fromkeys(verdict.notes)
        self._runs_something |= bool(verdict.claims or verdict.control_flow)
        if not (is_body or self._runs_something or self._tentative):  # no other call need come before a run
            self.write(None)

    def write(self, logger: Handle | None) -> None:
        """Once for a session. Only a kernel is given the session's logger, so with none there is only the default."""
        if self._is_written:
            return
        self._is_written = True
        lines = {f"{node}: {reason}": reason for node, reason in self._left.items()}
        for text in (*self._notes, *(f"left to another provider: {line}" for line in lines)):
            _write(logger or self._default_logger, Severity.INFO, text)
        if not (serious := [line for line, reason in lines.items() if reason != ARITHMETIC]):
            return
        shown = "; ".join(serious[:_MOST_IN_THE_WARNING])
        shown += f"; and {rest} more" if (rest := len(serious[_MOST_IN_THE_WARNING:])) else ""
        if self._runs_something:
            text = f"left to other providers (log_severity_level=1 lists all): {shown}"
            _write(logger or self._default_logger, Severity.WARNING, text)
        else:
            warnings.warn(f"{PROVIDER_NAME} runs no node of this model: {shown}", stacklevel=1)


def _write(logger: Handle, severity: Severity, text: str) -> None:
    message = f"{PROVIDER_NAME}: {text}".encode(errors="backslashreplace")
    ort_api.call("Logger_LogMessage", logger, severity, message, os.fsencode(__file__), 0, b"placement")
