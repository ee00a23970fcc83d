"""Estimates with their sampling errors, Markdown tables and the command line that the calibration scripts share."""

import argparse
import math
from collections.abc import Iterable, Sequence

FIRST_SEED = 1000
"""The seed of each family's first record. The methods were developed on lower seeds."""


def parse_record_count(description: str | None, default: int) -> int:
    """Return the number of records per family from the command line: ``--records N``."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--records", type=int, default=default, help="records per family (default: %(default)s)")
    return int(parser.parse_args().records)


def format_rate(outcomes: Iterable[float]) -> str:
    """Return the mean of `outcomes` and its standard error in percent, such as ``5.0 ± 1.1``.

    Each outcome belongs to one independent record: a boolean, or the fraction of the record's trials that succeeded.
    NaN outcomes are omitted.
    """
    values = [float(outcome) for outcome in outcomes if not math.isnan(outcome)]
    if not values:
        return "n/a"
    rate = sum(values) / len(values)
    variance = sum((value - rate) ** 2 for value in values) / len(values)
    standard_error = math.sqrt(variance / len(values))
    return f"{100 * rate:.1f} ± {100 * standard_error:.1f}"


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table under the heading `title`. Each row is printed as soon as `rows` yields it."""
    print(f"\n## {title}\n")
    print("| " + " | ".join(header) + " |")
    print("|" + "---|" * len(header))
    for row in rows:
        print("| " + " | ".join(str(cell) for cell in row) + " |", flush=True)
