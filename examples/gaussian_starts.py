"""Counts the Gaussian starts that meet Theorem 5.3's condition, which the paper expects of nearly all.

Usage: python examples/gaussian_starts.py [--quick]
"""

import argparse

from gbias import groups, linear

ORDERS_AND_DEPTHS = ((2, 2), (4, 2), (8, 2), (8, 3), (28, 3))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--quick", action="store_true", help="a tenth of the starts")
    starts = 400 if parser.parse_args().quick else 4000
    print(f"| Group | Depth | Of {starts:,} Gaussian starts | Expected |\n|---|---|---|---|")
    for order, depth in ORDERS_AND_DEPTHS:
        group = groups.cyclic(order)
        count = sum(linear.initial_gap(linear.GCNN(group, depth, seed=seed)) > 0 for seed in range(starts))
        frequencies = order // 2 + 1  # Two real characters, and the conjugate pairs.
        print(f"| {group.name} | {depth} | {count} | {starts / depth**frequencies:.4g} |", flush=True)


if __name__ == "__main__":
    main()
