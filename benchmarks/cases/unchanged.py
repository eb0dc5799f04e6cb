"""A pipeline in which nothing has changed since its last run."""

from functools import partial

import yaml

from benchmarks import notebooks
from benchmarks.checks import expect
from benchmarks.table import beats, grows

_STEP = """
    import pathlib
    pathlib.Path({target}).write_text(pathlib.Path({source}).read_text() + "{number} ")
    with open("ran.log", "a") as log:
        log.write("{number} ")
"""
_FLOW = """\
import nbflow


@nbflow.flow
def pipeline():
    before = None
    for number in range(1, {count} + 1):
        step = nbflow.notebook(f"step{{number}}.ipynb", inputs=[f"out{{number - 1}}.txt"])()
        before = step if before is None else before >> step
"""
_REPORT = """\
import nbflow


@nbflow.task(inputs=["data"])
def report():
    with open("ran.log", "a") as log:
        log.write("1 ")


@nbflow.flow
def pipeline():
    report()
"""


def unchanged(bench):
    """A chain of 20 notebooks with nothing changed, against Ploomber's build; and an input of many partitions."""
    count = bench.size(20, 3)
    ploomber = bench.side("ploomber")
    ours = _built(bench.nbflow, _nbflow_chain(bench.folder(), count), ("nbflow", "run", "pipeline.py"), count)
    theirs = _built(ploomber, _ploomber_chain(bench.folder(), count), ("ploomber", "build"), count)
    fast, slow = bench.race(ours, theirs, repeats=5)
    yield beats(f"{count} notebooks, nothing changed", fast, f"{ploomber.label}, `build`", slow, 5)

    few, many = bench.size((1_000, 10_000), (10, 100))
    small, large = bench.race(
        *(
            _built(bench.nbflow, _partitions(bench.folder(), size), ("nbflow", "run", "pipeline.py"), 1)
            for size in (few, many)
        )
    )
    yield grows(f"time for each of an input's {many:,} partitions", large / many, f"of {few:,}", small / few, 1)


def _built(side, folder, command, count):
    """Builds the pipeline once, and returns a trial that builds it again."""
    side.run(folder, *command)
    return partial(_build_again, side, folder, command, count)


def _build_again(side, folder, command, count):
    seconds = side.run(folder, *command).seconds
    expect("the steps that ever ran", (folder / "ran.log").read_text().split(), [str(n + 1) for n in range(count)])
    return seconds


def _nbflow_chain(folder, count):
    (folder / "out0.txt").write_text("")
    for number in range(1, count + 1):
        code = _STEP.format(source=repr(f"out{number - 1}.txt"), target=repr(f"out{number}.txt"), number=number)
        notebooks.write(folder / f"step{number}.ipynb", code)
    (folder / "pipeline.py").write_text(_FLOW.format(count=count))
    return folder


def _ploomber_chain(folder, count):
    (folder / "out0.txt").write_text("")
    tasks = []
    for number in range(1, count + 1):
        upstream = [f"step{number - 1}"] if number > 1 else None
        source = f"upstream[{upstream[0]!r}]['data']" if upstream else "'out0.txt'"
        code = _STEP.format(source=source, target="product['data']", number=number)
        notebooks.write(folder / f"step{number}.ipynb", code, params=f"upstream = {upstream!r}\nproduct = None")
        tasks.append(
            {"source": f"step{number}.ipynb", "product": {"nb": f"out{number}.ipynb", "data": f"out{number}.txt"}}
        )
    (folder / "pipeline.yaml").write_text(yaml.safe_dump({"tasks": tasks}))
    return folder


def _partitions(folder, count):
    for number in range(count):
        (partition := folder / f"data/number={number}").mkdir(parents=True)
        (partition / "part-0.csv").write_text(f"id\n{number}\n")
    (folder / "pipeline.py").write_text(_REPORT)
    return folder
