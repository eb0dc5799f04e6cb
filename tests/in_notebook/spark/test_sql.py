"""What Spark itself makes of our queries, in a zone with daylight saving time."""

import pytest

AWKWARD = [
    "it's",
    'say "hi"',
    "back\\slash\\",
    "two\nlines",
    "${env:HOME}",
    "' or 1=1 --",
    "\\u0041 é 😀 %_\0",
    "",
    ":x ?",
]


@pytest.fixture(scope="module")
def notebook(module_kernel):
    notebook = module_kernel(TZ="America/Los_Angeles")
    notebook.run("from decimal import Decimal; import numpy as np, pandas as pd")
    notebook.run("def row(text, **values): return tuple(nbflow.sql('select ' + text, **values).first())")
    return notebook


@pytest.mark.parametrize("value", AWKWARD)
def test_text_stays_text(notebook, value):
    places = """${x}, '${x}', "a-${x}", r'\\d${x}\\d'"""
    assert notebook.run(f"row({places!r}, x={value!r})") == (value, value, f"a-{value}", f"\\d{value}\\d")


def test_values_keep_their_types(notebook):
    notebook.run(
        "values = [7, -2**40, 0.1, 1e-30, float('-inf'), True, None, Decimal('-1.10'), date(2024, 2, 29), b'\\0a',"
        " datetime(2024, 7, 1, 12, 30, 0, 5), timedelta(-1, 5), [[1], [2, 3]], [], [date(2024, 1, 1)]]\n"
        "back = row(', '.join('${v%d}' % i for i in range(len(values))), **{f'v{i}': v for i, v in enumerate(values)})"
    )
    assert notebook.run("repr(list(back))") == notebook.run("repr(values)")


def test_numpy_and_pandas_values_count_as_pythons(notebook):
    values = "a=np.int64(3), b=np.array([0.5]), c=pd.Timestamp('2024-01-02 03:04'), d=pd.NaT"
    assert notebook.run(f"row('${{a}}, ${{b}}, string(${{c}}), ${{d}}', {values})") == (
        3,
        [0.5],
        "2024-01-02 03:04:00",
        None,
    )


@pytest.mark.parametrize(
    ("text", "value", "expected"),
    [
        ("5-${x}", -3, (8,)),
        ("string(date '2024-01-03' + interval ${x} day)", -2, ("2024-01-01",)),
        (
            "'b' in (${x}), 'c' IN ${x}, array(${x}), size(${x}), '${x}'",
            ["a", "b"],
            (True, False, ["a", "b"], 2, "a,b"),
        ),
        ("'b' in (${x}), 1 not in (${x})", [], (False, True)),
        ("`a${x}` from (select 1 as `a``b`)", "`b", (1,)),
        ("c_${x} from (select 1 as c_2024)", 2024, (1,)),
        ("/*+ repartition(${x}) */ id from range(1)", 2, (0,)),
        ("'$${env:HOME}', '\\${x}', 'it''s ${x}'", 1, ("${env:HOME}", "${x}", "it's 1")),
    ],
)
def test_a_value_fits_where_it_stands(notebook, text, value, expected):
    assert notebook.run(f"row({text!r}, x={value!r})") == expected


def test_text_is_refused_rather_than_garbled_when_escapes_are_off(notebook):
    notebook.run("nbflow.spark().conf.set('spark.sql.parser.escapedStringLiterals', True)")
    error = notebook.error("row('${x}', x='a$')")
    notebook.run("nbflow.spark().conf.unset('spark.sql.parser.escapedStringLiterals')")
    assert "escapedStringLiterals" in error


@pytest.mark.parametrize(
    ("start", "end", "step"),
    [
        ("2024-01-31", "2024-12-30", "1 month"),
        ("2024-03-01", "2024-12-01", "1 month"),
        ("2024-02-29", "2029-02-28", "1 year"),
        ("2024-02-27", "2024-03-12", "1 day"),
        ("2024-10-20", "2024-11-17", "2 weeks"),
        ("2024-05-31", "2023-11-30", "-3 months"),
        ("2024-02-29", "2024-02-29", "1 month"),
    ],
)
def test_dates_agrees_with_sparks_sequence(notebook, start, end, step):
    notebook.run(f"start, end = {start!r}, {end!r}")
    sequence = f"sequence(to_date('${{start}}'), to_date('${{end}}'), interval {step})"
    sparks = notebook.column(f"select string(col) from explode({sequence})")
    assert sparks[0] == start
    assert notebook.run(f"[str(day) for day in nbflow.dates(start, end, {step!r})]") == sparks


def test_the_session_has_the_notebooks_time_zone(notebook):
    assert notebook.column("select current_timezone()") == ["America/Los_Angeles"]


@pytest.mark.parametrize("unit", ["day", "month"])
def test_an_end_before_the_start_names_both(notebook, unit):
    error = notebook.error(f"row(\"sequence(to_date('2024-02-01'), to_date('2024-01-01'), interval 1 {unit})\")")
    assert error.startswith("NbflowError: The end date 2024-01-01 lies before the start date 2024-02-01.")


def test_a_sequence_of_numbers_keeps_sparks_error(notebook):
    assert "Illegal sequence boundaries: 5 to 1" in notebook.error("row('sequence(5, 1, 1)')")


def test_a_mistake_in_sql_is_reported_once_and_without_javas_stack(notebook):
    notebook.stderr = ""
    error = notebook.error("nbflow.sql('select nothing')")
    assert "UNRESOLVED_COLUMN" in error and "JVM stacktrace" not in error
    assert notebook.stderr == ""


def test_pysparks_functions_and_builder_work_beside_it(notebook):
    assert notebook.run("SparkSession.builder.master('local[1]').getOrCreate() is nbflow.spark()")
    assert (
        notebook.run("from pyspark.sql import functions as F; nbflow.spark().range(4).agg(F.sum('id')).first()[0]") == 6
    )
    assert notebook.run("import subprocess; subprocess.getoutput('echo $SPARK_CONNECT_MODE_ENABLED')") == ""


def test_a_forked_child_is_told_that_it_cannot_use_spark(notebook):
    notebook.run("import multiprocessing\ndef query(): nbflow.sql('select 1')")
    assert "forked" in notebook.error("with multiprocessing.get_context('fork').Pool(1) as pool: pool.apply(query)")
