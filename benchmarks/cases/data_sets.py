"""What `nbflow data` costs, and how well it tells unusual days from ordinary ones in real daily series."""

import json
import random
from collections import Counter
from datetime import datetime

from benchmarks.bench import PROGRAMS
from benchmarks.cases import nightly
from benchmarks.checks import expect
from benchmarks.table import Row, grows
from nbflow.model.data_sets import unusual as model

TUNED_TO = {"flights": "flights from New York, by airport", "page_views": "a blog's page views"}
HELD_OUT = {
    "births": "births in 11 US states",
    "deaths": "deaths in Puerto Rico",
    "police_stops": "police stops in Minneapolis",
    "hotel_arrivals": "arrivals at a hotel",
}
_SHARE = 0.04  # of the days get each kind of fault
_HISTORY = 182  # days, as a nightly run reads them
_FIRST_WEEKS = 21  # days, which count as untouched but get no fault


def data(bench):
    """`nbflow data --json` on 100,000 partitions, against 10,000."""
    few, many = bench.size((10, 100), (1, 2))

    def prepared(accounts):
        project = nightly.filled(bench, accounts)

        def describe():
            done = bench.nbflow.run(project, "nbflow", "data", "--json")
            expect("the partitions", json.loads(done.stdout)[0]["partitions"], accounts * 1000)
            return done.seconds / (accounts * 1000)

        return describe

    trials = prepared(many), prepared(few)
    first = [trial() for trial in trials]  # it works out each partition's state, which later ones only read
    for when, (large, small) in {"the first time": first, "again": bench.race(*trials)}.items():
        yield grows(f"each of {many * 1000:,} partitions, {when}", large, f"of {few * 1000:,}", small, 1)


def unusual(bench):
    """Days with their rows halved or a column gone null, among untouched ones."""
    side, folder = bench.side("rdatasets"), bench.folder()
    for name, title in bench.size(TUNED_TO | HELD_OUT, {"deaths": HELD_OUT["deaths"]}).items():
        found = json.loads(side.run(folder, "python", PROGRAMS / "daily_series.py", name).stdout)
        what = f"{title} ({'tuned to' if name in TUNED_TO else 'not tuned to'})"
        by_night, backfill = (rates(found, by_night=each, rounds=bench.size(3, 1)) for each in (True, False))
        for kind in by_night:
            share, goal = by_night[kind], "at most 2%" if kind == "untouched" else "at least 95%"
            met = max(share, backfill[kind]) <= 0.02 if kind == "untouched" else min(share, backfill[kind]) >= 0.95
            ours = f"{share:.1%} flagged night by night, {backfill[kind]:.1%} in a backfill"
            yield Row(f"{what}: days {kind}", ours, goal=goal, met=met)


def rates(all_series, *, by_night, rounds):
    """The share of each kind of day that is flagged: as soon as it is saved, or once the whole series is there."""
    days, flagged = Counter(), Counter()
    for seed in range(rounds):
        chance = random.Random(seed)
        for series in all_series:
            kinds, profiles = zip(*(_injected(day, index, chance) for index, day in enumerate(series)), strict=True)
            if by_night:
                ends = range(1, len(profiles) + 1)
                verdicts = [model.unusual(profiles[max(0, end - _HISTORY) : end])[-1] for end in ends]
            else:
                verdicts = model.unusual(profiles)
            days.update(kinds)
            flagged.update(kind for kind, reasons in zip(kinds, verdicts, strict=True) if reasons)
    return {kind: flagged[kind] / days[kind] for kind in sorted(days)}


def _injected(day, index, chance):
    moment, rows, nulls = day
    profile, draw = model.Profile(datetime.fromisoformat(moment), rows, nulls), chance.random()
    filled = [name for name, share in nulls.items() if share < 0.5]
    if index >= _FIRST_WEEKS and draw < _SHARE:
        return "halved", profile._replace(rows=rows // 2)
    if index >= _FIRST_WEEKS and draw < 2 * _SHARE and filled:
        return "with a null column", profile._replace(nulls=nulls | {chance.choice(filled): 1.0})
    return "untouched", profile
