"""The names and shapes of the tensors in a weights file, as text: `layers.{0..27}.mlp.up_proj.weight 3072 1024`."""

import re
from collections import defaultdict
from itertools import groupby, product
from pathlib import Path

TINY, RELEASED = (Path(__file__).with_name("tensors") / size for size in ("tiny", "released"))
RANGE = re.compile(r"\{(\d+)\.\.(\d+)\}")


def read(path):
    """{name: shape}, with the ranges expanded."""
    shapes = {}
    for line in path.read_text(encoding="utf-8").splitlines():
        if not line.startswith("#"):
            pattern, *shape = line.split()
            ranges = [range(int(first), int(last) + 1) for first, last in RANGE.findall(pattern)]
            for numbers in product(*ranges):
                shapes[RANGE.sub("{}", pattern).format(*numbers)] = tuple(map(int, shape))
    return shapes


def write(path, shapes, origin):
    rows = {tuple(name.split(".")): tuple(shape) for name, shape in shapes.items()}
    for position in reversed(range(max(map(len, rows)))):
        rows = _merge_runs(rows, position)
    lines = sorted(" ".join([".".join(parts), *map(str, shape)]) for parts, shape in rows.items())
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join([f"# {origin}", *lines, ""]), encoding="utf-8")


def _merge_runs(rows, position):
    """Rows that differ only by consecutive numbers in this part of their names become one row."""
    merged, numbered = {}, defaultdict(list)
    for parts, shape in rows.items():
        if position < len(parts) and parts[position].isdigit():
            numbered[parts[:position], parts[position + 1 :], shape].append(int(parts[position]))
        else:
            merged[parts] = shape
    for (before, after, shape), numbers in numbered.items():
        for _, run in groupby(enumerate(sorted(numbers)), key=lambda pair: pair[1] - pair[0]):
            first, *rest = (number for _, number in run)
            merged[*before, f"{{{first}..{rest[-1]}}}" if rest else str(first), *after] = shape
    return merged
