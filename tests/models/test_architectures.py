import dataclasses

import pytest

from hexopt import optimize, sim
from models import architectures
from models.architectures import Build
from models.simulation import conflict_faults
from tests.harness import parse, random

SPILLING = """float held[48];
    _Pragma("unroll") for (int i = 0; i < 48; i++) held[i] = ((volatile float*)x)[i];
    _Pragma("unroll") for (int i = 48; i-- > 0;) ((volatile float*)x)[i] = held[i];"""
STATIC = "__shared__ float s[1024]; s[threadIdx.x] = *x; __syncthreads(); *x = s[7];"


def build(body, architecture=89, shared_bytes=0):
    source = f'extern "C" __global__ void __maxnreg__(32) k(float* x) {{ {body} }}'
    return Build(architecture, source, "k", 32, shared_bytes, "tf32", "a node")


@pytest.mark.parametrize(
    ("bad", "fault"),
    [
        (build("*x = y;"), "does not compile"),
        (build(SPILLING), "spills"),
        (build(STATIC, shared_bytes=98 << 10), "needs 104448 bytes of shared memory, and the card has 101376"),
    ],
)
def test_what_a_card_cannot_run_well_is_a_fault(bad, fault):
    builds = [bad, build(STATIC, 80, 98 << 10)]
    (found,) = architectures.faults_of(builds, builds, 1)
    assert found.startswith(f"a node in tf32 for sm_89: k {fault}")


def test_a_sample_has_every_family_and_the_rest_is_still_held_to_the_card():
    builds = [build(";" * length, number) for number in (80, 120) for length in range(4)]
    assert set(architectures.sample_of(builds, 2)) == {builds[3], builds[7]}
    assert set(architectures.sample_of(builds, None)) == set(builds)
    assert len(list(architectures.faults_of([build("", 120, 100 << 10)], [], 1))) == 1


def test_equal_kernels_are_built_once_for_each_architecture():
    model = optimize(parse("g (float[8,64] x) => (a, b) { a = Softmax(x)  b = Softmax(a) }")).model
    builds = architectures.builds_of(model, {"x": random(8, 64)}, "toy", "tf32")
    assert sorted(each.architecture for each in set(builds)) == [80, 89, 90, 120]


@pytest.mark.parametrize(("conflicts", "faults"), [(0, 0), (10, 0), (11, 1)])
def test_bank_conflicts_are_limited(conflicts, faults):
    counted = dataclasses.replace(sim.counters(), shared_wavefronts=100 + conflicts, bank_conflicts=conflicts)
    assert len(list(conflict_faults([sim.Launch("k", counted, {}, {})]))) == faults
