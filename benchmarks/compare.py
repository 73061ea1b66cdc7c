"""Compares two saved runs, and exits with 1 if the second has a regression.

Where a benchmark has a peer, its ratio to the peer is compared, which cancels a machine's slow
spells. Fits that run for a set time are compared by PSNR, and the rest by time.
"""

import argparse
import sys

from benchmarks.tools.saved import results

MAX_PSNR_LOST = 0.5


def compare(old, new, tolerance):
    """Yields a line for each benchmark, and whether it is a regression."""
    for key in sorted(old.keys() | new.keys()):
        name = ": ".join(key)
        if key not in old or key not in new:
            yield f"{'new' if key in new else 'not run':>10}  {name}", False
        elif "psnr" in old[key] and "psnr" in new[key]:
            gain = new[key]["psnr"] - old[key]["psnr"]
            yield f"{gain:+7.2f} dB  {name}", gain < -MAX_PSNR_LOST
        else:
            gain = old[key]["seconds"] / new[key]["seconds"]
            if "ratio" in old[key] and "ratio" in new[key]:
                gain = new[key]["ratio"] / old[key]["ratio"]
            yield f"{gain:9.2f}×  {name}", gain < 1 - tolerance


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("old")
    parser.add_argument("new")
    parser.add_argument("--tolerance", type=float, default=0.2, help="the share of speed to lose")
    options = parser.parse_args()
    lines = list(compare(results(options.old), results(options.new), options.tolerance))
    for line, is_worse in lines:
        print(line + "  REGRESSION" * is_worse)
    sys.exit(any(is_worse for _, is_worse in lines))
