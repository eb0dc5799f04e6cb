import os

import pytest

from benchmarks.resuming.trial import run_trial, seeds_for
from tests.workspace import BIN


@pytest.mark.parametrize("seed", list(seeds_for(23)))
def test_generated_notebooks_that_are_broken_and_resumed_equal_unbroken_ones(tmp_path, seed):
    outcome = run_trial(tmp_path / "trial", BIN / "nbflow", os.environ, seed)

    assert not outcome.differences, outcome.describe()
    assert outcome.stops.total() > 0
