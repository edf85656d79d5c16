"""``sb3-ext validate``"""

import argparse
import io
import sys
from pathlib import Path

from rich.console import Console


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="sb3-ext validate",
        description="Check the installed algorithms against the formulas they implement.",
        epilog="Exit status: 0 if all is as documented, 1 on a mismatch or a crashed check, 2 on bad arguments.",
    )
    parser.add_argument(
        "names", nargs="*", metavar="algorithm", help="such as ppo or double_dqn; also exact, misprints (default: all)"
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the report to this file")
    parser.add_argument("--list", action="store_true", help="print the names that can be checked, and stop")
    arguments = parser.parse_intermixed_args(argv)
    if arguments.json and (arguments.json.is_dir() or not arguments.json.parent.is_dir()):
        parser.error(f"--json needs a file in an existing folder, got {arguments.json}")

    # Imported late, so that --help does not wait for torch.
    from sb3_ext.validation import catalog, tables, validate

    if arguments.list:
        print("\n".join(catalog.SUBJECTS))
        return 0
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # The formulas' symbols must not crash a non-UTF-8 terminal.
    console = Console(width=None if sys.stdout.isatty() else 120)
    try:
        with Console(stderr=True).status("Checking"):
            report = validate(*arguments.names)
    except ValueError as error:
        parser.error(str(error))
    console.print(tables.render(report))
    if arguments.json:
        try:
            arguments.json.write_text(report.to_json())
        except OSError as error:
            parser.error(f"cannot write {arguments.json}: {error.strerror}")
    return 0 if report.ok else 1
