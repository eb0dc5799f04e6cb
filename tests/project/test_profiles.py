"""Profiles, and variables in nbflow.toml's parameters."""

import json
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nbflow.model.env_variables import fill_variables
from nbflow.model.errors import NbflowError
from nbflow.model.masking import Secrets
from nbflow.project.folder import Project
from nbflow.scheduler.problems import current_problems
from nbflow.sources.parameters import Origin, Parameter, bind
from tests.acceptance.kernel import Kernel
from tests.web.serving import Site
from tests.workspace import wait_until

SETTINGS = """
workers = 4
[params]
lake = "lake"
limit = "${ROW_LIMIT:-1}"
options = { a = 1 }
[schedules.daily]
run = "job.ipynb"
cron = "@yearly"
[profiles.dev]
params = { lake = "${SCRATCH}/lake", options = { b = 2 } }
schedules.daily.retries = 3
[profiles.prod]
"""
JOB = """
import nbflow, os
assert not os.path.exists("broken")
nbflow.save([{"n": n} for n in range(limit)], f"{lake}/rows.parquet")
nbflow.output(earlier=len(nbflow.runs()))
"""


@pytest.fixture
def work(work):
    work.write("nbflow.toml", SETTINGS)
    work.write(".env", "SCRATCH=scratch\nROW_LIMIT=2")
    work.notebook("job.ipynb", JOB, params='lake = ""\nlimit = 0')
    return work


def test_a_profile_goes_over_the_other_settings_key_by_key(work):
    settings = Project(work.folder, "dev").settings()
    assert settings.params == {"lake": "scratch/lake", "limit": "2", "options": {"b": 2}}
    assert (settings.workers, settings.schedules["daily"].cron, settings.schedules["daily"].retries) == (
        4,
        "@yearly",
        3,
    )
    assert Project(work.folder, "prod").settings() == Project(work.folder).settings()


def test_profiles_share_no_runs_slots_or_ledger_through_any_interface(work):
    def runs(*options):
        return [run["id"] for run in json.loads(work.nbflow(*options, "runs", "--json").stdout)]

    def backfill(profile):
        options = ("--from", "2024-01-01", "--to", "2024-01-01", "--json", "--profile", profile)
        return json.loads(work.nbflow("backfill", "daily", *options).stdout)[0]

    broken = work.write("broken", "")
    assert "--profile dev" in work.nbflow("run", "job.ipynb", "--profile", "dev", status=1).stderr
    broken.unlink()
    assert "no unfinished run" in work.nbflow("resume", "--profile", "prod", status=2).stderr
    assert work.resume("--profile", "dev")["params"] == {"lake": "scratch/lake", "limit": 2}
    assert not (work / "lake").exists()
    prod, dev = backfill("prod"), backfill("dev")
    assert (prod["ran"], prod["outputs"], dev["ran"], dev["outputs"]) == (True, {"earlier": 1}, True, {"earlier": 2})
    assert (runs(), runs("--profile", "prod")) == ([], [prod["run"]])

    assert "Add --profile dev" in work.nbflow("resume", dev["run"], status=2).stderr

    work.env["NBFLOW_PROFILE"] = "prod"
    site = Site(work)
    assert prod["run"] in (page := site.get("/").text) and dev["run"] not in page
    site.post("/start", {"notebook": "job.ipynb"})
    wait_until(lambda: work.show()["outputs"] == {"earlier": 2})
    site.stop()

    del work.env["NBFLOW_PROFILE"]
    work.write(".env", "SCRATCH=scratch\nNBFLOW_PROFILE=dev")
    work.nbflow("-c", "import nbflow; nbflow.loop(abs, [1])", program="python")
    assert (len(runs()), len(runs("--profile", "prod")), runs("--profile", "")) == (3, 2, [])


@pytest.mark.parametrize(
    ("command", "advice"),
    [
        ("run job.ipynb --profile prdo", "Did you mean 'prod'?"),
        ("runs --profile prdo", "Did you mean 'prod'?"),
        ("serve --port 0 --profile prdo", "Did you mean 'prod'?"),
        ("run job.ipynb --profile ../dev", "can't be a profile's name"),
    ],
)
def test_a_mistyped_profile_is_refused_and_leaves_nothing(work, command, advice):
    assert advice in work.nbflow(*command.split(), status=2).stderr
    assert not (work / "nbflow-runs").exists()


def test_an_unset_variable_is_named_and_in_a_schedule_stops_only_that_one(work):
    project = Project(work.folder)
    work.write("nbflow.toml", '[params]\nlake = "${NO_LAKE}/raw"')
    with pytest.raises(NbflowError, match=r"params\.lake: the variable NO_LAKE is not set"):
        project.settings()
    schedule = '[schedules.{}]\nrun = "job.ipynb"\ncron = "@daily"\nparams.lake = "${{{}}}"\n'.format
    work.write("nbflow.toml", schedule("good", "SCRATCH") + schedule("bad", "NO_LAKE"))
    (sentence,) = current_problems(project).sentences(project)
    assert sentence.startswith("Schedule bad won't run") and "NO_LAKE is not set" in sentence


@given(st.text(min_size=1))
def test_a_variable_gives_its_value_as_it_is_and_leaves_tokens_and_escapes(value):
    filled = fill_variables(["${A}|$${A}|${yyyy}|$${yyyy}|${B:-b}", 1], lambda: {"A": value}, key="")
    assert filled == [value + "|${A}|${yyyy}|$${yyyy}|b", 1]


@pytest.mark.parametrize(
    ("text", "token"), [("{{ ds }}", "${yyyy-mm-dd}"), ("in/{{ds_nodash}}.csv", "${yyyymmdd}"), ("{{ name }}", None)]
)
def test_an_airflow_macro_is_refused_with_the_token_to_use(text, token):
    def bound(origin):
        declared, moment = {"day": Parameter("day", "str")}, datetime.now(UTC)
        return bind("a.ipynb", declared, {"day": (text, origin)}, moment=moment, secrets=Secrets()).values["day"]

    assert bound(Origin.CALLER) == text
    if token:
        with pytest.raises(NbflowError, match="Airflow") as refusal:
            bound(Origin.SCHEDULE)
        assert token in str(refusal.value)
    else:
        assert bound(Origin.SCHEDULE) == text


def test_a_kernel_moves_to_another_profile_from_the_next_cell(work):
    with Kernel(work.folder) as kernel:
        kernel("import nbflow; nbflow.loop(abs, [1])")
        kernel("%env NBFLOW_PROFILE=prod")
        kernel("nbflow.loop(abs, [2])")
    (plain,), (prod,) = (json.loads(work.nbflow("runs", "--json", "--profile", name).stdout) for name in ("", "prod"))
    assert plain["id"] != prod["id"]
