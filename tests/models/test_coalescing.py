import pytest

import hexopt
from hexopt import sim
from hexopt.graph.save import to_proto
from models.coalescing import Coalescing
from models.synthetic.resnet import ResNet
from tests.harness import run_on_device

pytestmark = pytest.mark.device


def test_a_resnet_uses_the_sectors_that_it_touches(monkeypatch):
    monkeypatch.setenv("HEXOPT_DEVICE", "sim")
    # Deep, so that the stem has about the share of the traffic that it has in ResNet-50.
    resnet = ResNet(depths=(20,), width=64, image=32, classes=10)
    model, feed = hexopt.optimize(resnet.build()).model, resnet.inputs()
    with sim.recording() as launches:
        run_on_device(to_proto(model), feed)
    assert list(Coalescing.of(model, feed, launches).faults()) == []


def test_each_shortfall_is_a_fault():
    scattered = sim.Traffic(sectors=10, used_bytes=280, narrow_bytes=4)
    assert len(list(Coalescing(scattered, scattered, conversions=2).faults())) == 3
    assert list(Coalescing(sim.Traffic(), sim.Traffic(), conversions=1).faults()) == ["no packed weight is read"]
