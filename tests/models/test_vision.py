import os

import pytest

from hexopt.optimizer import optimize
from hexopt.verifier import verify
from models.synthetic import TINY
from models.synthetic.builder import noise

pytestmark = pytest.mark.device


@pytest.mark.parametrize(("name", "other_size"), [("mobilenet", (2, 3, 21, 48)), ("unet", (2, 3, 12, 40))])
def test_the_model_runs_wholly_on_the_device(name, other_size):
    model, usual = TINY[name].build(), TINY[name].inputs()
    feeds = [usual, dict.fromkeys(usual, noise(*other_size))]
    found = verify(model, optimize(model).model, inputs=feeds, device=os.environ["HEXOPT_DEVICE"])
    assert (found.differences, found.host_nodes) == ((), ())
