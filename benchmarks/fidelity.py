"""Compare the simulator with recordings of the real server. Exits with 1 if any check fails.

python benchmarks/fidelity.py tests/reference
"""

import argparse
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests" / "support"))

from fidelity_checks import run_checks

PERCEPTIONS = ("exact", "vision", "mixed")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="with the layout of tests/reference")
    parser.add_argument("--perception", choices=PERCEPTIONS, help="default: all")
    parser.add_argument("--episodes", type=int, default=4000, help="for each hold-time row")
    arguments = parser.parse_args()
    perceptions = (arguments.perception,) if arguments.perception else PERCEPTIONS
    statuses = set()
    for result in run_checks(arguments.directory, perceptions, arguments.episodes):
        print(result, flush=True)
        statuses.add(result.passed)
    if statuses <= {None}:
        parser.error(f"directory={arguments.directory} has no recordings that can be checked")
    sys.exit(int(False in statuses))


if __name__ == "__main__":
    main()
