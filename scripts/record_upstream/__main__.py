"""Run each family's recorder in the environment that has its upstream, which is installed on first use."""

from __future__ import annotations

import argparse
import subprocess
import sys

from benchmarks import peers
from benchmarks.peers import fish, fish14, fish_s, qwen3, spark

# The start of a kind's name -> its peer. CosyVoice3 has none, and uses the project's own transformers.
PEERS = {"qwen3": qwen3, "fish-1.4": fish14, "fish-1.5": fish, "fishaudio": fish_s, "spark": spark, "cosyvoice3": None}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m scripts.record_upstream", description=__doc__)
    parser.add_argument("families", nargs="*", metavar="FAMILY", help=f"any of {', '.join(PEERS)}; all by default")
    families = parser.parse_args().families or list(PEERS)
    if unknown := [family for family in families if family not in PEERS]:
        parser.error(f"{unknown[0]} is not one of {', '.join(PEERS)}")
    for family in families:
        python = peers.environment(peer) if (peer := PEERS[family]) else sys.executable
        if subprocess.run([python, "-m", f"{__package__}.record", family], cwd=peers.ROOT).returncode:
            raise SystemExit(f"Recording {family} failed.")


if __name__ == "__main__":
    main()
