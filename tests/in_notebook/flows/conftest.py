import textwrap

import pytest

HEADER = (
    "import nbflow, os, time; from pathlib import Path; from nbflow import flow, task, sensor, shell, notebook;"
    " mark = lambda word: open('marks', 'a').write(f'{word} ')"
)


@pytest.fixture
def flow_file(work):
    """Writes f.py. Its first line holds imports and `mark`, so the text's own first line is line 2."""
    return lambda text: work.write("f.py", HEADER + textwrap.dedent(text))


@pytest.fixture
def run_flow(work, flow_file):
    """Writes f.py, runs it, and gives the tree."""

    def run(text, *arguments, status=0):
        flow_file(text)
        return work.run("f.py", *arguments, status=status)

    return run
