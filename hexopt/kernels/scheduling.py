"""Which launches fill a set of buffers. Any tensors will do; the fusion pass only picks which come together."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from hexopt.expr.anchors import Anchor, Contraction, Family, anchors
from hexopt.expr.facts import at_least
from hexopt.expr.index import count
from hexopt.expr.rewriting import replacing
from hexopt.expr.scalar import computed_as
from hexopt.kernels import attention, products
from hexopt.kernels.candidates import GENERIC, preferred
from hexopt.kernels.grid import Grid, grids_for
from hexopt.kernels.maps import direct
from hexopt.kernels.maps.map import Map
from hexopt.kernels.reductions import rows
from hexopt.kernels.schedule import Schedule, Store, Target, schedule_template
from hexopt.ops import Tensor
from hexopt.ops.results import Result, Template, result_of, results_in, sample

# Each is given a store with anchors, and others that it may take along. The first that has a schedule for it wins,
# or that names a family to keep in memory so that it will have one.
_FINDERS: Sequence[Callable[[Store, Sequence[Store], Target], Schedule | Family | None]] = (
    attention.find,
    direct.find,
    products.find,
    rows.find,
)
_LONGEST_PLAIN_LOOP = 64


def launches_for(results: Iterable[Result], target: Target) -> list[Grid]:
    """The launches, in order, that fill these results and all that they need."""
    # From the last launch back, since a schedule may decide to have some of its input kept by an earlier one.
    pending = {result: _job(result) for result in results}
    schedules: list[Schedule] = []
    while pending:
        needed = set(_needs(pending.values(), pending)) if len(pending) > 1 else set()
        last = {result: job for result, job in pending.items() if result not in needed}
        stores = sorted((job for job in last.values() if isinstance(job, Store)), key=_hardness, reverse=True)
        if not stores:
            result, template = next(iter(last.items()))
            assert isinstance(template, Template)
            found = schedule_template(template, result, target)
        elif isinstance(choice := _choose(stores[0], stores[1:], target), Schedule):
            found = [preferred(choice, target)]
        else:
            pending = _keeping(choice, pending, target)
            continue
        schedules[:0] = found
        pending |= {result: _job(result) for each in found for result in _inputs(each) if result not in pending}
        for output in {output for each in found for output in each.outputs}:
            pending.pop(output, None)
    return [grid for wave in _waves(schedules) for grid in grids_for(wave, target)]


def _job(result: Result) -> Store | Template:
    return Store(result, result.source) if isinstance(result.source, Tensor) else result.source


def _needs(jobs: Iterable[Store | Template], pending: dict[Result, Store | Template]) -> Iterator[Result]:
    """The results that must be filled before any of these jobs, however indirectly."""
    seen: set[Result] = set()
    waiting = list(jobs)
    while waiting:
        job = waiting.pop()
        elements = [job.sample] if isinstance(job, Store) else [sample(t) for t in job.operands if t.length != 0]
        for result in set(results_in(*elements)) - seen:
            seen.add(result)
            waiting.append(pending.get(result) or _job(result))
            yield result


def _inputs(schedule: Schedule) -> list[Result]:
    work = schedule.known_work
    elements = [element for element, _ in work.evaluations]
    loops = [anchor for anchor in anchors(*elements) if anchor.family not in work.given]
    return [*results_in(*elements, loops=False), *results_in(*loops)]


def _hardness(store: Store) -> tuple[bool, int]:
    """The store that most needs a schedule of its own chooses first, and simpler ones can go with it."""
    found = anchors(store.sample, nested=True)
    return any(isinstance(anchor.family, Contraction) for anchor in found), len(found)


def _choose(lead: Store, others: Sequence[Store], target: Target) -> Schedule | Family:
    """A schedule for `lead`, or else the family to keep in memory so as to come closer to one."""
    if lead.anchors:
        for find in () if GENERIC in target.gpu.preferred else _FINDERS:
            if found := find(lead, others, target):
                return found
        if obstacle := _obstacle(lead, target):
            return obstacle
    alike = [store for store in others if not store.anchors and store.tensor.length == lead.tensor.length]
    return Map([lead, *alike])


def _obstacle(store: Store, target: Target) -> Family | None:
    """Products go first, from the outside in, and then reductions from the inside out. None if plain loops will do."""
    own = store.sample if isinstance(store.sample, Anchor) and not _is_repeated(store.sample, store) else None
    if own is not None and isinstance(own.family, Contraction) and count(own.family.shape) != store.tensor.length:
        own = None  # a part of a product, which has a schedule only as a whole
    found = [anchor for anchor in anchors(store.sample, nested=True) if anchor is not own]
    found.sort(key=lambda anchor: len(anchors(anchor, nested=True)), reverse=True)
    for anchor in found:
        if isinstance(anchor.family, Contraction):
            return anchor.family
    for anchor in reversed(found):
        is_short = target.facts.decide(at_least(_LONGEST_PLAIN_LOOP, anchor.loop.extent))
        if anchor not in store.anchors or _is_repeated(anchor, store) or not is_short:
            return anchor.family
    return None


def _is_repeated(anchor: Anchor, store: Store) -> bool:
    members = count(anchor.family.shape)
    return members != store.tensor.length and not store.tensor.facts.decide(at_least(members, store.tensor.length))


def _keeping(family: Family, pending: dict[Result, Store | Template], target: Target) -> dict[Result, Store | Template]:
    """The same jobs, but one more stores the family and the others load it."""
    result = result_of(Tensor(target.facts, computed_as(family.dtype), family.shape, family.at))
    rewrite = replacing(family, Tensor.stored(target.facts, result, family.shape).at)
    stores = {key: Store(key, job.tensor.mapped(rewrite)) for key, job in pending.items() if isinstance(job, Store)}
    return pending | stores | {result: _job(result)}


def _waves(schedules: Sequence[Schedule]) -> Iterable[list[Schedule]]:
    """Schedules, which are in order, by how many others they wait for. Those of a wave are independent."""
    ready: dict[Result, int] = {}
    waves: dict[int, list[Schedule]] = {}
    for schedule in schedules:
        wave = max(ready.get(result, 0) for result in (*_inputs(schedule), *schedule.outputs))
        ready |= dict.fromkeys(schedule.outputs, wave + 1)
        waves.setdefault(wave, []).append(schedule)
    return waves.values()
