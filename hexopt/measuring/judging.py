"""Whether a candidate's result is the generic schedule's, but for rounding."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hexopt.verifier.agreement import BOUNDS, Agreement, relative_error

# A candidate adds up the same terms as the usual schedule in another order, so it is about as far off.
_SLACK_IN_ALL, _SLACK_AT_WORST = 2, 4
# Where the usual schedule happens to add in the generic one's order, it shows nothing of what another order costs.
_REORDERING = 16 * float(np.finfo(np.float32).eps)

Outputs = Mapping[str, NDArray[Any]]


def difference(generic: Outputs, usual: Outputs, got: Outputs, precision: str) -> str | None:
    """One wrong element in a million hardly moves a norm, so the worst element has a limit too."""
    for name, want in generic.items():
        if want.dtype.kind in "biu":
            found = _between_integers(want, usual[name], got[name])
        else:
            found = _between_floats(want, usual[name], got[name], precision)
        if found:
            return found
    return None


def _between_integers(want: NDArray[Any], usual: NDArray[Any], got: NDArray[Any]) -> str | None:
    """A quantized result may round to the next level, about as often as the usual schedule's does."""
    wrong, allowed = np.count_nonzero(got != want), _SLACK_IN_ALL * np.count_nonzero(usual != want)
    worst = np.abs(got.astype(np.float64) - want).max(initial=0)
    return f"{wrong} of {want.size} integers differ" if wrong > allowed or worst > 1 else None


def _between_floats(want: NDArray[Any], usual: NDArray[Any], got: NDArray[Any], precision: str) -> str | None:
    last_place = 2.0**-7 if precision == "bf16" else float(np.finfo(want.dtype).eps)  # bfloat16 comes as float32
    floor, finite = max(last_place, _REORDERING), np.isfinite(want) & np.isfinite(usual)
    exact, known, found = (each[finite].astype(np.float64) for each in (want, usual, got))
    agreement = Agreement(min(_SLACK_IN_ALL * relative_error(exact, known) + floor, BOUNDS[precision]))
    agreement.compare("the result", want, got)
    if agreement.differences:
        return agreement.differences[0].removeprefix("the result: ")
    size, their_worst, worst = (np.abs(each).max(initial=0) for each in (exact, known - exact, found - exact))
    limit = _SLACK_AT_WORST * their_worst + floor * size
    return f"an element is off by {worst:.1e}, which is over {limit:.1e}" if worst > limit else None
