"""The execution provider's decisions for one session: its device, the nodes that it claims, and their programs."""

import ctypes
from ctypes import byref, c_bool, c_uint32, c_void_p

import onnx_ir as ir

from hexopt.base.collecting import rare_garbage_collection
from hexopt.ep import device_options, ort_api
from hexopt.ep.bridge import PROVIDER_NAME
from hexopt.ep.ort_api import Handle
from hexopt.ep.ort_graph import OrtGraph
from hexopt.ep.overrides import Overrides
from hexopt.ep.placement.claims import Decision
from hexopt.ep.placement.session_log import SessionLog, may_be_inlined
from hexopt.ep.placement.verdict import Optimized
from hexopt.ep.provider_options import ProviderOptions
from hexopt.ep.rivals import Rivals
from hexopt.ep.sequence import Sequence
from hexopt.graph import fused
from hexopt.passes.families import CONTROL_FLOW

# ONNX Runtime puts a provider's options among the session's, behind this prefix.
OPTION_PREFIX = f"ep.{PROVIDER_NAME.lower()}."
# How ONNX Runtime names the values inside a fused node that it has inlined.
_INLINED_PREFIX = "_inlfunc_Fused"


class FusionOptions(ctypes.Structure):
    _fields_ = (("ort_version_supported", c_uint32), ("drop_constant_initializers", c_bool))


class Session:
    def __init__(self, session_options: Handle, logger: Handle, ordinal: int) -> None:
        given = _read_options(session_options)
        self._options = ProviderOptions.parse(given)
        self.device = device_options.device_of(given, ordinal)
        self.users_stream = device_options.users_stream(given)
        self.log = SessionLog(logger)
        self._overrides, self._rivals = Overrides(session_options), Rivals.of_the_new_session()
        # By their nodes' numbers, the partitions that have been through the pipeline and wait to be compiled.
        self._optimized: dict[frozenset[int], tuple[Decision, Optimized]] = {}
        self._is_in_body = False  # where those are
        self._model_inputs: set[str | None] = set()
        self._declined: set[tuple[str | None, str | None]] = set()  # a graph, and a result of a fused node in it

    @rare_garbage_collection()
    def claim(self, graph: Handle, support: Handle) -> None:
        """Is called for subgraphs before their parent, and again whenever ONNX Runtime has inlined functions."""
        if _is_in_a_function(graph):
            return
        # A program uploads its own weights, so ONNX Runtime need not keep them or put them on the device.
        fusion = FusionOptions(ort_api.ABI_VERSION, drop_constant_initializers=True)
        is_body = bool(parent := ort_api.get_handle("Graph_GetParentNode", graph))
        if is_body and ort_api.get_text("Node_GetOperatorType", parent) not in CONTROL_FLOW:
            return  # the body of a contrib operator, such as BeamSearch
        self._optimized.clear()
        self._is_in_body = is_body
        with OrtGraph(graph) as rebuilt:
            nodes = list(rebuilt.model.graph)
            declined = {node for node in nodes if node in rebuilt.taken or self._was_declined(node)}
            decision = Decision(rebuilt.model, self._options, self.device.sm, is_body=is_body, declined=declined)
        self._model_inputs = set() if is_body else {value.name for value in rebuilt.model.graph.inputs}
        verdict = decision.verdict
        left = {nodes[position]: reason for position, reason in verdict.left.items()}
        self._overrides.refuse(nodes[position] for claim in verdict.claims for position in claim.nodes)
        self._rivals.refuse(rebuilt.taken, {node: reason for node, reason in left.items() if not may_be_inlined(node)})
        for claim in verdict.claims:
            members = [nodes[position] for position in claim.nodes]
            handles = (c_void_p * len(members))(*(rebuilt.handles[node] for node in members))
            ort_api.call("EpGraphSupportInfo_AddNodesToFuse", support, handles, len(handles), byref(fusion))
            if claim.optimized:
                self._optimized[frozenset(rebuilt.numbers[node] for node in members)] = decision, claim.optimized
        for position in verdict.control_flow:
            ort_api.call("EpGraphSupportInfo_AddSingleNode", support, rebuilt.handles[nodes[position]])
        name = rebuilt.model.graph.name
        self._declined.update((name, value.name) for n in left if n.domain == fused.DOMAIN for value in n.outputs)
        self.log.record(rebuilt.model.graph, left, verdict, is_body=is_body)

    @rare_garbage_collection()
    def compile(self, graph: Handle, fused_node: Handle) -> Sequence:
        waiting = self._optimized.pop(OrtGraph.numbers_in(graph), None)
        # Only its nodes tell which constants a body reads from an outer scope.
        with OrtGraph(graph, fused_node, with_nodes=waiting is None or self._is_in_body) as rebuilt:
            if waiting is None:
                # `hexopt optimize` believed the model's own inputs. What an inner value declares may be stale.
                believed = {value for value in rebuilt.model.graph.inputs if value.name in self._model_inputs}
                return Sequence(rebuilt.model, self.device, believed)
            decision, optimized = waiting
            model = decision.model_for(optimized, rebuilt.model)
            return Sequence(model, self.device, set(model.graph.inputs))

    def _was_declined(self, node: ir.Node) -> bool:
        """Whether a node is what ONNX Runtime has put in the place of a fused node that stayed behind."""
        if node.domain == fused.DOMAIN or not self._declined or node.graph is None:
            return False
        names = [value.name or "" for value in node.outputs]
        return any(name.startswith(_INLINED_PREFIX) or (node.graph.name, name) in self._declined for name in names)


def _is_in_a_function(graph: Handle) -> bool:
    """Whether a graph lies within an operator such as SequenceMap. ONNX Runtime will inline that and copy the graph,
    which it cannot do once a partition is in it."""
    while graph and (parent := ort_api.get_handle("Graph_GetParentNode", graph)):
        domain, op_type = (ort_api.get_text(f"Node_Get{part}", parent) for part in ("Domain", "OperatorType"))
        if domain != "com.microsoft" and (domain or op_type not in CONTROL_FLOW):
            return True
        graph = ort_api.get_handle("Node_GetGraph", parent)
    return False


def _read_options(session_options: Handle) -> dict[str, str]:
    config = ort_api.session_config(session_options)
    return {key.removeprefix(OPTION_PREFIX): value for key, value in config.items() if key.startswith(OPTION_PREFIX)}
