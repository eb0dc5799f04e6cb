"""Run nbflow beside its peers, check that both did the same work, and print a table. Needs Linux and Java."""

import argparse
import shutil
import sys
import tempfile
import time
import traceback
from contextlib import closing
from pathlib import Path

from benchmarks import table
from benchmarks.bench import Bench
from benchmarks.cases import CASES, GROUPS
from benchmarks.environments import CHECKOUT

PAGE = CHECKOUT / "docs/performance.md"


def main():
    options = _options()
    wanted = {case for name in options.names or CASES for case in GROUPS.get(name, [name])}
    lines, failed = {}, False
    for name in filter(wanted.__contains__, CASES):
        began = time.monotonic()
        rows, worked = _run(name, options.quick, options.scale)
        lines[name], failed = [row.markdown(name) for row in rows], failed or not worked
        print(*lines[name], f"{name} took {time.monotonic() - began:.0f} s\n", sep="\n", file=sys.stderr)
        if options.write:
            table.write(PAGE, lines, CASES)
    print(table.render(line for case in lines.values() for line in case))
    if options.quick:
        print("These figures come from --quick, which only shows that the cases work.")
    return int(failed)


def _run(name, quick, scale):
    """The case's rows, and whether it got to its end. One that did not leaves its files for a look."""
    scratch, rows = Path(tempfile.mkdtemp(prefix=f"benchmark-{name}-")).resolve(), []
    try:
        with closing(Bench(scratch, quick, scale)) as bench:
            rows.extend(CASES[name](bench))
    except Exception:
        print(f"{traceback.format_exc()}{name} failed. Its files are in {scratch}", file=sys.stderr)
        return [*rows, table.Row("did not finish", "failed", met=False)], False
    shutil.rmtree(scratch, ignore_errors=True)
    return rows, True


def _options():
    listing = (
        f"{group}\n" + "".join(f"  {name:16}{CASES[name].__doc__.splitlines()[0]}\n" for name in names)
        for group, names in GROUPS.items()
    )
    parser = argparse.ArgumentParser(
        prog="scripts/benchmark",
        description=__doc__,
        epilog="groups and their cases:\n\n" + "".join(listing),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("names", nargs="*", metavar="CASE", help="a case or a group; default: all")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--write", action="store_true", help="put these cases' rows in docs/performance.md")
    mode.add_argument("--quick", action="store_true", help="small sizes and one repeat, to see that the cases work")
    mode.add_argument("--scale", type=float, default=1, help="the share of the rows that the loading cases take")
    options = parser.parse_args()
    for name in set(options.names) - GROUPS.keys() - CASES.keys():
        parser.error(f"there is no case or group {name!r}; --help lists them")
    return options


if __name__ == "__main__":
    sys.exit(main())
