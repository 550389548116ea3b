"""Write a full-size S1-mini (3.3 GB) or S2-Pro (10.7 GB) with seeded weights, which cost what the real ones cost."""

from __future__ import annotations

import argparse
from pathlib import Path

from tests.tiny import fishaudio
from tests.upstream import released, tensor_lists

WIDTHS = {"s1": 1024, "s2": 2560}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.seeded_fish", description=__doc__)
    parser.add_argument("release", choices=WIDTHS)
    parser.add_argument("folder", type=Path, help="a new one")
    args = parser.parse_args()
    args.folder.mkdir(parents=True)
    ids = released.write_fishaudio(args.release, args.folder)
    fishaudio.write_weights(args.release, args.folder, ids, tensor_lists.RELEASED, WIDTHS[args.release])


if __name__ == "__main__":
    main()
