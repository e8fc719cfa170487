"""Prints the table as Markdown. Sections are registration, files, jobs, commands and widgets."""

import argparse
import re
import tempfile
from importlib import import_module
from pathlib import Path

SECTIONS = ("registration", "files", "jobs", "commands", "widgets")


def main() -> None:
    """Time each row as it comes."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", default=SECTIONS)
    parser.add_argument("--only", default="", help="a pattern that a row's name must contain")
    given = parser.parse_args()
    print("| Job | gpureg, ms | Beside it | ms | Ratio |\n|---|---|---|---|---|")
    for section in given.sections:
        with tempfile.TemporaryDirectory() as folder:
            for row in import_module(f"bench.table.{section}").rows(Path(folder)):
                if re.search(given.only, row.name):
                    ours, theirs = row.measure()
                    ratio = f"{ours / theirs:.2f}" + " behind" * row.is_behind(ours / theirs)
                    beside = f"{row.kind}: {row.other_name} | {1e3 * theirs:.1f}"
                    print(f"| {row.name} | {1e3 * ours:.1f} | {beside} | {ratio} |", flush=True)


main()
