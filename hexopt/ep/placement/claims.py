"""Comes to a verdict on one of a session's graphs, or recalls the one that an earlier session stored."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
import onnx
import onnx_ir as ir

from hexopt.base.progress import showing_progress
from hexopt.ep.caching import cache, fingerprints, stored
from hexopt.ep.placement.optimizing import Optimizer, is_plain, precision_of
from hexopt.ep.placement.partition import Partition
from hexopt.ep.placement.placing import place
from hexopt.ep.placement.verdict import Claim, Optimized, Verdict
from hexopt.ep.provider_options import ProviderOptions
from hexopt.graph.skeleton import LEFT_OUT, replace_tensors, skeleton
from hexopt.kernels.gpu import gpu_named


class Decision:
    """A verdict, and the weights that it needs beside the model's."""

    verdict: Verdict

    def __init__(
        self,
        model: ir.Model,
        options: ProviderOptions,
        architecture: str,
        *,
        is_body: bool,
        declined: Collection[ir.Node],
    ) -> None:
        self._weights: dict[str, bytes] = {}
        gpu = options.pipeline.gpu or architecture
        needs_pipeline = options.ask_for_the_pipeline or is_plain(model)
        name = stored.name_of(
            "verdict",
            fingerprints.of_structure(model),
            needs_pipeline and fingerprints.of_weights(model),
            [position for position, node in enumerate(model.graph) if node in declined],
            (options.placement, options.of_the_pipeline, gpu, is_body),
        )
        # A rule file is a program, and may do something else each time.
        if not options.rules and self._recall(name):
            return
        optimizer = None
        if needs_pipeline:
            # Unless asked to, the pipeline does not loosen what was optimized to be strict.
            precision = options.of_the_pipeline.get("precision") or precision_of(model) or options.pipeline.precision
            pipeline = replace(options.pipeline, precision=precision, gpu=gpu)
            optimizer = Optimizer(model, pipeline, options.rules, is_body=is_body)
        where = model, gpu_named(gpu), options.placement
        with showing_progress():
            placement = place(*where, is_body=is_body, declined=declined, optimize=optimizer)
        positions = {node: position for position, node in enumerate(model.graph)}
        members = {each: tuple(positions[node] for node in each.nodes) for each in placement.partitions}
        self.verdict = Verdict(
            tuple(Claim(nodes, self._pack(partition)) for partition, nodes in members.items()),
            tuple(positions[node] for node in placement.control_flow),
            {positions[node]: reason for node, reason in placement.left.items()},
            tuple(dict.fromkeys(optimizer.notes if optimizer else ())),
        )
        if not options.rules:
            self._store(name)

    def model_for(self, optimized: Optimized, partition: ir.Model) -> ir.Model:
        """With the partition's inputs and outputs in its order, and with its constants where they are unchanged."""

        def fill(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
            if not isinstance(tensor, ir.ExternalTensor) or tensor.location != LEFT_OUT:
                return tensor
            name = optimized.weights[position := tensor.offset or 0]
            if position in optimized.changed:
                return _tensor_from(self._weights[name], tensor)
            original = partition.graph.initializers[name].const_value
            assert original is not None
            return ir.Tensor(original.numpy().reshape(tensor.shape.numpy()), tensor.dtype, name=tensor.name)

        model = ir.serde.deserialize_model(onnx.ModelProto.FromString(optimized.proto))
        replace_tensors(model, fill)
        graph = model.graph
        for ours, theirs in ((graph.inputs, partition.graph.inputs), (graph.outputs, partition.graph.outputs)):
            by_name = {value.name: value for value in ours}
            ours.clear()
            ours.extend(by_name[value.name] for value in theirs)
        return model

    def _pack(self, partition: Partition) -> Optimized | None:
        if partition.optimized is None:
            return None
        operands = (value for node in partition.nodes for value in node.inputs if value and value.is_initializer())
        arrays = {v.name or "": t.numpy() for v in operands if (t := v.const_value) and t.dtype.bitwidth >= 8}
        originals = {_memory_of(array): name for name, array in arrays.items() if _is_borrowed(array)}
        partition.optimized.functions.clear()  # each fused node holds its own
        bare = skeleton(partition.optimized)
        names, changed = [], set()
        for position, weight in enumerate(bare.weights):
            # Reading a tensor of less than a byte an element unpacks it.
            array = weight.numpy() if weight.dtype.bitwidth >= 8 else np.frombuffer(weight.tobytes(), np.uint8)
            if _is_borrowed(array) and array.dtype == weight.dtype.numpy() and _memory_of(array) in originals:
                names.append(originals[_memory_of(array)])
            else:
                names.append(cache.entry_name("weight", content := array.tobytes()))
                self._weights[names[-1]] = content
                changed.add(position)
        proto = bare.proto.SerializeToString()
        return Optimized(proto, tuple(names), frozenset(changed))

    def _recall(self, name: str) -> bool:
        if (verdict := stored.read(name)) is None:
            return False
        weights = {weight: content for weight in verdict.changed_weights if (content := cache.read(weight))}
        if len(weights) < len(verdict.changed_weights):
            return False
        self.verdict, self._weights = verdict, weights
        return True

    def _store(self, name: str) -> None:
        if stored.is_enabled and cache.could_hold(sum(map(len, self._weights.values()))):
            for weight, content in self._weights.items():
                cache.write(weight, content)
            stored.write(name, self.verdict)


def _is_borrowed(array: np.ndarray) -> bool:
    """Whether it may be one of ONNX Runtime's constants, with the elements in their order."""
    return array.flags.c_contiguous and not array.flags.writeable


def _memory_of(array: np.ndarray) -> tuple[int, int, np.dtype]:
    return array.ctypes.data, array.nbytes, array.dtype


def _tensor_from(content: bytes, like: ir.TensorProtocol) -> ir.TensorProtocol:
    raw, shape = np.frombuffer(content, np.uint8), like.shape.numpy()
    if like.dtype.bitwidth < 8:
        return ir.PackedTensor(raw, like.dtype, shape=shape, name=like.name)
    return ir.Tensor(raw.view(like.dtype.numpy()).reshape(shape), like.dtype, name=like.name)
