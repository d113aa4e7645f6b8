"""A way to watch the optimizer at work: for dumps and bisection."""

from collections.abc import Collection

import onnx_ir as ir


class Observer:
    """This one does nothing. The model is valid at every call, and must be left as it is."""

    def changed(self, step: str, model: ir.Model) -> None:
        """A rule has been applied once, or a pass has run and changed something."""

    def finished(self, steps: Collection[str], model: ir.Model) -> None:
        """A pass has run, or some rules have been tried everywhere. Most do so many times."""
