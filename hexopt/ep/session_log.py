"""Tells ONNX Runtime's log which nodes of a session stay behind, and why."""

import os
import warnings
from collections.abc import Mapping
from enum import IntEnum

import onnx_ir as ir

from hexopt.ep import ort_api
from hexopt.ep.bridge import PROVIDER_NAME
from hexopt.ep.ort_api import Handle
from hexopt.ep.placing import ARITHMETIC
from hexopt.ep.verdict import Verdict
from hexopt.graph import fused
from hexopt.graph.edit import label

_MOST_IN_THE_WARNING = 3
# A node of any other domain may call a function of the model's, which ONNX Runtime will inline and offer again.
_OPERATOR_DOMAINS = ("", "ai.onnx", "ai.onnx.ml", "com.microsoft", fused.DOMAIN)


class Severity(IntEnum):
    """Members of OrtLoggingLevel."""

    INFO = 1
    WARNING = 2


class SessionLog:
    """ONNX Runtime asks about a graph several times as it rewrites it, and never says which time is the last."""

    def __init__(self, logger: Handle) -> None:
        self._logger = logger
        self._lines: dict[str, Severity] = {}
        self._tentative: list[str] = []  # they stand unless the main graph is offered again
        self._notes: dict[str, None] = {}
        self._runs_something = self._is_written = False

    def record(self, graph: ir.Graph, left: Mapping[ir.Node, str], verdict: Verdict, *, is_body: bool) -> None:
        where = f" in {graph.name!r}" if is_body else ""
        if not is_body:
            for line in self._tentative:
                self._lines.pop(line, None)
            self._tentative = []
        for node, reason in left.items():
            line = f"{label(node)!r} ({node.op_type}){where}: {reason}"
            self._lines[line] = Severity.INFO if reason == ARITHMETIC else Severity.WARNING
            if not is_body and node.domain not in _OPERATOR_DOMAINS:
                self._tentative.append(line)
        self._notes |= dict.fromkeys(verdict.notes)
        self._runs_something |= bool(verdict.claims)
        if not (is_body or self._runs_something or self._tentative):  # then no later call may come before a run
            self.write()

    def write(self) -> None:
        """Once for a session."""
        if self._is_written:
            return
        self._is_written = True
        for text in (*self._notes, *(f"left to another provider: {line}" for line in self._lines)):
            self._write(Severity.INFO, text)
        if not (lines := [line for line, severity in self._lines.items() if severity is Severity.WARNING]):
            return
        shown = "; ".join(lines[:_MOST_IN_THE_WARNING])
        shown += "; log_severity_level=1 lists the others" if len(lines) > _MOST_IN_THE_WARNING else ""
        self._write(Severity.WARNING, f"{len(lines)} node{'s' * (len(lines) > 1)} left to other providers: {shown}")
        if not self._runs_something:
            warnings.warn(f"{PROVIDER_NAME} runs no node of this model: {shown}", stacklevel=1)

    def _write(self, severity: Severity, text: str) -> None:
        message = f"{PROVIDER_NAME}: {text}".encode(errors="backslashreplace")
        ort_api.call("Logger_LogMessage", self._logger, severity, message, os.fsencode(__file__), 0, b"placement")
