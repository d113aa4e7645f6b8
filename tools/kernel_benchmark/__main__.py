"""Counts hexopt's kernels on the simulator, beside Triton's best at the same tile. It needs no GPU.

Triton's counts come from recorded.json. It must be installed only for --triton, or where hexopt's tile has changed.
"""

import argparse
import fnmatch
from collections.abc import Mapping

from tools.kernel_benchmark import ours
from tools.kernel_benchmark.counts import COMPARED, Row, mean_ratio, read_record, write_record
from tools.measuring import print_table


def compare(setting: ours.Setting, recorded: Row | None) -> Row:
    counts = ours.count(setting)
    if recorded and recorded.triton.tile == counts.tile:
        return Row(counts, recorded.triton)
    from tools.kernel_benchmark import peer  # which imports Triton

    return Row(counts, peer.best(setting, counts.tile))


def report(rows: Mapping[ours.Setting, Row]) -> None:
    """A table for each GPU, and one more for the rows where only Triton has wgmma."""
    tables: dict[str, dict[str, Row]] = {}
    for setting, row in rows.items():
        is_unlike = "wgmma" in row.triton.schedule and not setting.candidate
        title = f"{setting.gpu.upper()}: hexopt{' with mma.sync' * is_unlike} ÷ Triton{' with wgmma' * is_unlike}"
        tables.setdefault(title, {})[setting.name.removeprefix(f"{setting.gpu} ")] = row
    for title in sorted(tables, key=lambda title: "wgmma" in title):
        _print(title, tables[title])


def _print(title: str, rows: Mapping[str, Row]) -> None:
    headings = ["Kernel", "Tile", *map(str.capitalize, COMPARED), "Registers", "Resident warps", "Triton's best"]
    lines = [
        [
            f"`{name}`",
            "×".join(map(str, row.ours.tile)),
            *(f"{row.ratio(count):.2f}" if getattr(row.ours, count) else "none" for count in COMPARED),
            f"{row.ours.registers} / {row.triton.registers}",
            f"{row.ours.warps} / {row.triton.warps}",
            row.triton.schedule,
        ]
        for name, row in rows.items()
    ]
    means = ["Geometric mean", "", *(f"{mean_ratio(rows.values(), count):.2f}" for count in COMPARED), "", "", ""]
    print_table(title, headings, [*lines, means])


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.kernel_benchmark", description=__doc__)
    parser.add_argument("--only", nargs="+", default=["*"], metavar="PATTERN", help="rows, as in 'a100 matmul*'")
    parser.add_argument("--triton", action="store_true", help="compile and count Triton's kernels again")
    parser.add_argument("--record", action="store_true", help="write both sides' counts to recorded.json")
    options = parser.parse_args()
    settings = [each for each in ours.SETTINGS if any(fnmatch.fnmatch(each.name, only) for only in options.only)]
    if not settings:
        parser.error(f"no row matches; there are: {', '.join(each.name for each in ours.SETTINGS)}")
    recorded, rows = read_record(), {}
    for setting in settings:
        rows[setting] = row = compare(setting, None if options.triton else recorded.get(setting.name))
        if options.record:
            recorded = read_record() | {setting.name: row}
            write_record({each.name: recorded[each.name] for each in ours.SETTINGS if each.name in recorded})
    report(rows)


if __name__ == "__main__":
    main()
