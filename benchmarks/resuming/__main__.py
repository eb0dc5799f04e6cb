"""Runs the property test of resuming on chosen seeds, and prints each difference."""

import argparse
import os
import sys
import tempfile
from collections import Counter
from pathlib import Path

from benchmarks.resuming.trial import run_trials, seeds_for


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.resuming", description=__doc__)
    parser.add_argument("seed", type=int, help="the first seed")
    parser.add_argument("--notebooks", type=int, default=1, help="go on with the next seeds until so many have run")
    parser.add_argument("--workers", type=int, default=1, help="trials at once")
    parser.add_argument("--program", default=Path(sys.executable).with_name("nbflow"), help="the command to test")
    options = parser.parse_args()
    folder = Path(tempfile.mkdtemp(prefix="resuming-"))
    seeds = seeds_for(options.notebooks, options.seed)
    jobs, differing, questions, stops = 0, 0, 0, Counter()
    for outcome in run_trials(folder, options.program, os.environ, seeds, options.workers):
        jobs += len(outcome.jobs)
        differing += len(outcome.differences)
        questions += outcome.questions
        stops += outcome.stops
        print(outcome.describe() or f"Seed {outcome.seed}: no difference in {len(outcome.jobs)}", flush=True)
    print(f"{differing} of {jobs} notebooks differ. Questions: {questions}. Stops: {dict(stops)}")
    if differing:
        print(f"Their files are in {folder}")
    else:
        folder.rmdir()
    return int(differing > 0)


if __name__ == "__main__":
    sys.exit(main())
