"""What `plan` finds. Bytes, FLOPs and times come from the cost model; the rest is what the provider will do."""

from dataclasses import dataclass

from hexopt.passes.fusion import Refusal


@dataclass(frozen=True)
class Totals:
    launches: int
    dram_bytes: int
    flops: int
    modelled_seconds: float


@dataclass(frozen=True)
class Launch:
    node: str
    partition: int
    schedule: str
    operators: tuple[str, ...]  # of the node, which may take more than one launch
    blocks: int
    threads: int
    shared_bytes: int
    dram_bytes: int
    flops: int
    modelled_seconds: float
    source: str


@dataclass(frozen=True)
class PooledBuffer:
    name: str
    size: str  # its bytes, as a multiple of a line of the shape program, or "fixed"
    bytes: int
    first: int  # the launch that writes it
    last: int  # the last one that reads it
    offset: int


@dataclass(frozen=True)
class Listing:
    """The program of one domain. Its launches are numbered from 0."""

    nodes: tuple[str, ...]
    reads: tuple[str, ...]  # the inputs whose values the host needs first
    shape_program: tuple[str, ...]
    launches: tuple[str, ...]
    buffers: tuple[PooledBuffer, ...]
    pool_bytes: int
    peak_live_bytes: int


@dataclass(frozen=True)
class Report(Totals):
    """The totals are those of `kernels`. They leave out the host's nodes and the copies."""

    unfused: Totals  # if each operator in the fused nodes ran by itself
    kernels: tuple[Launch, ...]
    partitions: int
    pool_bytes: int  # the largest partition's scratch memory
    peak_live_bytes: int  # the most of it that is in use at once
    transfers: int  # tensors that pass between a partition and a node on the host
    host_nodes: tuple[str, ...]
    host_reasons: tuple[str, ...]  # why each of them is not on the device
    programs: tuple[Listing, ...] | None  # if they were asked for
    refusals: tuple[Refusal, ...] | None  # why neighbours are apart, if that was asked
    gpu: str
    input_shapes: dict[str, tuple[int, ...]]
    notes: tuple[str, ...]
