"""What the schedules and the cost model need to know of a GPU, as plain data."""

from dataclasses import dataclass, replace

from hexopt.base.options import GPUS, architecture_of

WARP = 32
WIDEST_ACCESS = 16  # bytes that one thread can load or store at once
SECTOR = 32  # bytes that the memory system moves at least
HANDOVER_SECONDS = 1.2e-6  # from one block to another of the same launch: a fence, an atomic and a load


@dataclass(frozen=True)
class Winner:
    """The candidate schedules that tuning has chosen for a fused node, within a range of sizes."""

    kernel: str  # the overload of its function
    precision: str
    least: tuple[tuple[int, ...], ...]  # the shape of each operand, at its smallest
    most: tuple[tuple[int, ...], ...]
    schedules: tuple[str, ...]  # none if the cost model's choice has won


@dataclass(frozen=True)
class Gpu:
    """The rates are the makers' nominal ones, and default to an A100's, which is what the simulator poses as."""

    multiprocessors: int = 108
    shared_bytes: int = 163 << 10  # the most that one block can ask for
    bytes_per_second: float = 1555e9
    flops: float = 19.5e12  # float32, outside the tensor cores
    tensor_flops: float = 312e12  # float16 with float32 sums; TF32 runs at half of that, and int8 at twice
    launch_seconds: float = 2.1e-6
    architecture: int = 80  # as in sm_80
    allows_overlap: bool = True  # of a launch with the one before it, where the architecture can do that
    runs_excerpts: bool = False  # whether a node is to be scheduled as it is in the middle of its model
    preferred: tuple[str, ...] = ()  # the names of candidate schedules, to be taken wherever they are offered
    winners: tuple[Winner, ...] = ()  # the first that fits a node says what it prefers

    @property
    def overlaps_launches(self) -> bool:
        return self.allows_overlap and self.architecture >= 90

    @property
    def has_wgmma(self) -> bool:
        return self.architecture == 90  # later ones have other instructions in its place


_MODELS = {
    "a100": Gpu(),
    "a10": Gpu(72, 99 << 10, 600e9, 31.2e12, 125e12),
    "rtx3090": Gpu(82, 99 << 10, 936e9, 35.6e12, 71e12),
    "l4": Gpu(58, 99 << 10, 300e9, 30.3e12, 121e12),
    "l40s": Gpu(142, 99 << 10, 864e9, 91.6e12, 362e12),
    "rtx4090": Gpu(128, 99 << 10, 1008e9, 82.6e12, 165e12),
    "h100": Gpu(132, 227 << 10, 3350e9, 67e12, 989e12),
    "h200": Gpu(132, 227 << 10, 4800e9, 67e12, 989e12),
    "b200": Gpu(148, 227 << 10, 7700e9, 75e12, 2250e12),
    "rtx5090": Gpu(170, 99 << 10, 1792e9, 105e12, 209e12),
}
DEFAULT_MODEL = "a100"


def model_named(name: str | None) -> str:
    """An architecture stands for the first model of it, or of the nearest architecture."""
    if name is None or name in _MODELS:
        return name or DEFAULT_MODEL
    number = int(architecture_of(name).removeprefix("sm_"))
    return min(_MODELS, key=lambda model: abs(int(GPUS[model].removeprefix("sm_")) - number))


def gpu_named(name: str | None) -> Gpu:
    model = model_named(name)
    return replace(_MODELS[model], architecture=int(GPUS[model].removeprefix("sm_")))
