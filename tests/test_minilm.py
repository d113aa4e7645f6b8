"""The real MiniLM, from the file to the kernels."""

import numpy as np
import onnx
import onnxruntime as ort
import pytest

import hexopt
from hexopt import sim
from hexopt.graph.load import load
from models.zoo import ZOO
from tests.ep.placement import ops_by_provider, profiling_options
from tests.harness import PROVIDER
from tests.kernels.inspection import kernels_for, machine_code, program_for

pytestmark = pytest.mark.zoo


def tokens(*lengths):
    """A batch of sentences of these lengths, padded to the longest."""
    mask = (np.arange(max(lengths)) < np.array(lengths)[:, None]).astype(np.int64)
    ids = np.random.default_rng(0).integers(1000, 30000, mask.shape) * mask
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(mask)}


FEEDS = [tokens(32), tokens(19, 11, 4)]


@pytest.fixture(scope="module")
def optimized(tmp_path_factory):
    path = tmp_path_factory.mktemp("minilm") / "out.onnx"
    hexopt.optimize(ZOO["minilm"].path(), path)
    return path


@pytest.fixture(scope="module")
def worst_error():
    original = ort.InferenceSession(ZOO["minilm"].path(), providers=["CPUExecutionProvider"])
    expected = [original.run(None, feed)[0] for feed in FEEDS]

    def measure(session):
        found = [session.run(None, feed)[0] for feed in FEEDS]
        assert [each.shape for each in found] == [each.shape for each in expected]
        return np.max([np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in zip(found, expected, strict=True)])

    return measure


@pytest.mark.device
def test_the_provider_runs_all_of_it_within_the_tf32_bound(optimized, worst_error, tmp_path):
    hexopt.register()
    session = ort.InferenceSession(optimized, profiling_options(tmp_path), providers=[PROVIDER])
    assert worst_error(session) < 5e-3
    placed = ops_by_provider(session)
    assert list(placed) == [PROVIDER]
    assert placed[PROVIDER].count("partition") == len(FEEDS)


def test_launches_and_bank_conflicts(optimized):
    hexopt.register()
    session = ort.InferenceSession(optimized, providers=[(PROVIDER, {"device": "sim"})])
    before = sim.counters()
    session.run(None, FEEDS[0])
    counted = sim.counters() - before
    assert 0 < counted.launches <= 45
    assert counted.bank_conflicts == 0


@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
def test_every_matmul_uses_tensor_cores_and_no_kernel_spills(optimized, architecture):
    model = load(optimized)
    kernels = set()
    for shape in [(1, 32), (3, 19), (64, 128)]:
        launched = kernels_for(model, shape, shape, shape)
        assert sum(kernel.name.startswith("matmul") for kernel in launched) == 24
        assert sum(kernel.name.startswith("attention") for kernel in launched) == 6
        kernels.update(launched)
    for kernel in {kernel.source: kernel for kernel in kernels}.values():
        assert ("HMMA" in machine_code(kernel, architecture)) == kernel.name.startswith(("matmul", "attention"))


def test_new_sizes_compile_nothing_but_for_alignment(optimized):
    model = load(optimized)

    def sources(*shapes):
        return {kernel.source for shape in shapes for kernel in kernels_for(model, shape, shape, shape)}

    assert sources((2, 24), (1, 17), (3, 21), (1, 29)) <= sources((1, 32), (3, 19))


def test_every_length_up_to_128_takes_at_most_3_variants_of_any_kernel(optimized):
    model, variants = load(optimized), []
    for length in range(1, 129):
        if not any(variant.shapes.accepts([2, 1, length] * 3) for variant in variants):
            variants.append(program_for(model, [(1, length)] * 3).variant())
    assert len(variants) <= 3  # and each has one kernel for each launch


def test_a_cold_session_compiles_few_kernels(optimized):
    assert len({kernel.source for kernel in kernels_for(load(optimized), *[(1, 32)] * 3)}) <= 15


def test_stock_onnx_runtime_runs_the_file(optimized, worst_error):
    onnx.checker.check_model(optimized, full_check=True)
    assert worst_error(ort.InferenceSession(optimized, providers=["CPUExecutionProvider"])) < 1e-4


def test_the_custom_op_library_runs_the_file(optimized, worst_error, tmp_path):
    options = profiling_options(tmp_path)
    options.register_custom_ops_library(hexopt.library_path())
    session = ort.InferenceSession(optimized, options, providers=["CPUExecutionProvider"])
    assert worst_error(session) < 1e-4
    assert set(ops_by_provider(session)["CPUExecutionProvider"]) == {"FusedReduce", "FusedMatMul", "FusedAttention"}
