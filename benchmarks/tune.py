"""Run one load of the `loading` cases with this environment's nbflow alone, to profile it."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import loads, notebooks
from benchmarks.sources import SOURCES, PageServer


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.tune", description=__doc__)
    parser.add_argument("source", choices=SOURCES)
    parser.add_argument("destination", choices=loads.DESTINATIONS)
    parser.add_argument("--body", choices=loads.BODIES, default="plain")
    parser.add_argument("--scale", type=float, default=0.1, help="the share of the dates to load (default: 0.1)")
    parser.add_argument("--command", default="nbflow run load.ipynb", help="the same code is also in load.py")
    options = parser.parse_args()
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    with (
        PageServer(SOURCES[options.source], options.scale) as api,
        loads.empty_places(options.destination) as empty_place,
        tempfile.TemporaryDirectory() as folder,
    ):
        to = empty_place(Path(folder))
        cells = loads.cells(api, options.destination, to, options.body)
        cells.append("import pathlib, time\npathlib.Path('processor').write_text(str(time.process_time()));")
        notebooks.write(Path(folder, "load.ipynb"), *cells)
        Path(folder, "load.py").write_text("\n".join(cells))
        began = time.perf_counter()
        subprocess.run(options.command, shell=True, cwd=folder, env=environment, check=True)
        seconds, processor = time.perf_counter() - began, float(Path(folder, "processor").read_text())
        print(f"{len(api.rows):,} rows in {seconds:.2f} s; the notebook's processor time was {processor:.2f} s")
        loads.check_stored(api, options.destination, to, options.body)


if __name__ == "__main__":
    main()
