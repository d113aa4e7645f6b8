"""What the provider claims of a graph, as plain data, which a later session on the same model finds on disk."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Optimized:
    """What runs in the place of a partition."""

    proto: bytes  # its skeleton
    # For each weight, the name of the original constant if that is unchanged, or else the cache's name for its bytes.
    weights: tuple[str, ...]
    changed: frozenset[int]  # the positions of the latter


@dataclass(frozen=True)
class Claim:
    nodes: tuple[int, ...]  # positions in the graph
    optimized: Optimized | None


@dataclass(frozen=True)
class Verdict:
    claims: tuple[Claim, ...]
    control_flow: tuple[int, ...]
    left: Mapping[int, str]  # why each other node is not on the device
    notes: tuple[str, ...]

    @property
    def changed_weights(self) -> set[str]:
        return {each.weights[at] for claim in self.claims if (each := claim.optimized) for at in each.changed}
