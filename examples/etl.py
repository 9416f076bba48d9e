"""A streaming ETL in constant memory: parse generated orders, total them, set bad rows aside.

python examples/etl.py --rows 10000000 --rejects rejects.csv
"""

import argparse
import csv
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from tqdm import tqdm

import ewp

REGIONS = ("north", "east", "south", "west")


class BadRow(Exception):
    """Its arguments are the row and the reason."""


def extract(rows: int) -> Iterator[str]:
    """Stands for a file or a cursor. One row in a thousand is damaged."""
    for number in range(rows):
        quantity = "n/a" if number % 1000 == 999 else number % 9 + 1
        yield f"{number},{REGIONS[number % 4]},{quantity},{number % 5000 + 99}"


def transform(row: str) -> tuple[str, int]:
    """Runs on the pool. A lookup in a database or a service would go here."""
    try:
        _order, region, quantity, cents = row.split(",")
        return region, int(quantity) * int(cents)
    except ValueError as error:
        raise BadRow(row, str(error)) from error


def main() -> None:
    parser = argparse.ArgumentParser(description="Total generated orders by region.")
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--rejects", type=Path, default=Path("rejects.csv"))
    options = parser.parse_args()

    revenue: Counter[str] = Counter()
    with ewp.Pool() as pool, options.rejects.open("w", newline="") as file:
        rejects = csv.writer(file)
        rejects.writerow(["row", "reason"])
        outcomes = pool.imap(transform, extract(options.rows), window=4096, return_exceptions=True)
        for outcome in tqdm(outcomes, total=options.rows, unit=" rows", unit_scale=True):
            if isinstance(outcome, BadRow):
                rejects.writerow(outcome.args)
            elif isinstance(outcome, Exception):
                raise outcome  # a bug, and not bad data
            else:
                region, cents = outcome
                revenue[region] += cents

    stats = pool.stats()
    print(f"{stats.completed:,} rows loaded, {stats.failed:,} set aside in {options.rejects}")
    for region, cents in revenue.most_common():
        print(f"{region:>6} {cents / 100:18,.2f}")


if __name__ == "__main__":
    main()
