import numpy as np
import onnx
import onnxruntime as ort
import pytest

from hexopt.graph.save import to_proto
from models.synthetic import FULL, TINY


def run(architecture, feed):
    session = ort.InferenceSession(to_proto(architecture.build()).SerializeToString())
    return dict(zip([output.name for output in session.get_outputs()], session.run(None, feed), strict=True))


@pytest.mark.parametrize("name", FULL)
def test_models_are_valid_repeatable_and_dynamic(name):
    proto = to_proto(TINY[name].build())
    onnx.checker.check_model(proto, full_check=True)
    assert proto == to_proto(TINY[name].build())
    for batch in (1, 3):
        for output in run(TINY[name], TINY[name].inputs(batch)).values():
            assert len(output) == batch
            assert 0.1 < output.std() < 10


@pytest.mark.parametrize(("name", "millions"), [("minilm", 22.6), ("resnet50", 25.5)])
def test_full_sizes_match_the_real_models(name, millions):
    weights = FULL[name].build().graph.initializers.values()
    assert round(sum(weight.const_value.size for weight in weights) / 1e6, 1) == millions


def test_padding_does_not_reach_the_other_tokens():
    bert = TINY["minilm"]
    padded = {name: rows[-1:] for name, rows in bert.inputs(batch=2, sequence=20).items()}
    cut = {name: row[:, :10] for name, row in padded.items()}
    np.testing.assert_allclose(*(run(bert, feed)["last_hidden_state"][:, :10] for feed in (padded, cut)), atol=1e-5)


def test_decoding_from_the_cache_equals_decoding_at_once():
    llama = TINY["llama"]
    whole = llama.inputs(sequence=5, past=0)
    first = run(llama, whole | {"input_ids": whole["input_ids"][:, :4], "attention_mask": np.ones((1, 4), np.int64)})
    cache = {name.replace("present", "past"): first[name] for name in first if name != "logits"}
    last = run(llama, whole | cache | {"input_ids": whole["input_ids"][:, 4:]})
    stepwise = np.concatenate([first["logits"], last["logits"]], axis=1)
    np.testing.assert_allclose(stepwise, run(llama, whole)["logits"], atol=1e-5)
