"""The execution provider's decisions for one session: its device, the nodes that it claims, and their programs."""

import ctypes
import warnings
from ctypes import byref, c_bool, c_uint32, c_void_p

from hexopt.base.errors import UsageError
from hexopt.ep import ort_api
from hexopt.ep.bridge import PROVIDER_NAME
from hexopt.ep.device import default_kind, open_device
from hexopt.ep.ort_api import Handle
from hexopt.ep.ort_graph import OrtGraph
from hexopt.ep.partition import partitions
from hexopt.ep.sequence import Sequence

OPTIONS = ("device",)
# ONNX Runtime puts a provider's options among the session's, behind this prefix.
OPTION_PREFIX = f"ep.{PROVIDER_NAME.lower()}."


class FusionOptions(ctypes.Structure):
    _fields_ = (("ort_version_supported", c_uint32), ("drop_constant_initializers", c_bool))


class Session:
    def __init__(self, session_options: Handle) -> None:
        options = _read_options(session_options)
        self.device = open_device(options.get("device", default_kind()))
        self._may_warn = True

    def claim(self, graph: Handle, support: Handle) -> None:
        """Is called for subgraphs before their parent, and for each more than once."""
        # A program uploads its own weights, so ONNX Runtime need not keep them or put them on the device.
        fusion = FusionOptions(ort_api.ABI_VERSION, drop_constant_initializers=True)
        with OrtGraph(graph) as rebuilt:
            for group in partitions(rebuilt.model):
                nodes = (c_void_p * len(group))(*(rebuilt.handles[node] for node in group))
                ort_api.call("EpGraphSupportInfo_AddNodesToFuse", support, nodes, len(nodes), byref(fusion))
                self._may_warn = False
        if self._may_warn and not ort_api.get_handle("Graph_GetParentNode", graph):
            self._may_warn = False
            warnings.warn(
                f"{PROVIDER_NAME} can run no node of this model, so other providers will run all of it. "
                "Pass the model through `hexopt optimize` first.",
                stacklevel=1,
            )

    def compile(self, graph: Handle, fused_node: Handle) -> Sequence:
        with OrtGraph(graph, fused_node) as rebuilt:
            return Sequence(rebuilt.model, self.device)


def _read_options(session_options: Handle) -> dict[str, str]:
    config = ort_api.session_config(session_options)
    options = {key.removeprefix(OPTION_PREFIX): value for key, value in config.items() if key.startswith(OPTION_PREFIX)}
    for name in options:
        if name not in OPTIONS:
            raise UsageError(f"{PROVIDER_NAME} has no option {name!r}; its options are: {', '.join(OPTIONS)}")
    return options
