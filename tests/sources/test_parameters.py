from contextlib import suppress
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nbflow.model.errors import NbflowError
from nbflow.model.masking import Secrets
from nbflow.model.values import Typed, decode, encode
from nbflow.sources.coercion import read_params
from nbflow.sources.notebooks import parse_cell
from nbflow.sources.parameters import Origin, bind, declared_in


def bound(cell, value, origin=Origin.COMMAND):
    declared = declared_in(parse_cell(cell))
    return decode(
        bind("a.ipynb", declared, {"x": (encode(value), origin)}, datetime(2024, 3, 1), Secrets()).values["x"]
    )


def test_defaults_are_read_without_running_the_cell():
    declared = declared_in(
        parse_cell(
            '%matplotlib inline\nurl = "/x?a=1"  # b = 2\nmode: Literal["a", "b"] = "a"\nd = {\n "k": 1,\n}\nn = f()'
        )
    )
    assert list(declared) == ["url", "mode", "d", "n"]
    assert [declared[name].default for name in ("url", "mode", "d")] == ["/x?a=1", "a", {"k": 1}]


@pytest.mark.parametrize(
    ("cell", "typed", "value"),
    [
        ("x = ''", "007", "007"),
        ("x = ''", "1.10", "1.10"),
        ("x = ''", "null", "null"),
        ("x = True", "false", False),
        ("x = -1", "007", 7),
        ("x = 0.5", "2", 2.0),
        ("x: Decimal = 0", "1.10", Decimal("1.10")),
        ("x = date.today() - timedelta(1)", "2024-1-3", date(2024, 1, 3)),
        ("x: datetime.date = None", "2024/01/03", date(2024, 1, 3)),
        ("x: 'date'", "20240103", date(2024, 1, 3)),
        ("x: date", "${yyyy-mm-dd-1}", date(2024, 2, 29)),
        ("x: datetime", "2024-01-03 9:30", datetime(2024, 1, 3, 9, 30)),
        ("x = Path('a')", "b", Path("b")),
        ("x: Optional[int] = 1", "none", None),
        ("x: Literal[1, 'b'] = 1", "1", 1),
        ("x = ['a']", "1, 007", ["1", "007"]),
        ("x: list[date] = []", "[2024-01-03]", [date(2024, 1, 3)]),
        ("x: tuple[int, str]", "1,2", (1, "2")),
        ("x = {}", "{a: 1, b: NO, c: '2'}", {"a": 1, "b": "NO", "c": "2"}),
        ("x = None", "007", "007"),
        ("x = None", "12", 12),
        ("x = ''", "${env:HOME} $${yyyy}", "${env:HOME} ${yyyy}"),
    ],
)
def test_typed_text_takes_the_declared_type(cell, typed, value):
    assert repr(bound(cell, Typed(typed))) == repr(value)


@pytest.mark.parametrize(
    ("cell", "value", "cause"),
    [
        ("x: date", Typed("03/04/2024"), "ambiguous"),
        ("x: date", Typed("2024-02-30"), "not a date"),
        ("x = 1", Typed("1.5"), "not an int"),
        ("x = 1.0", Typed("1,5"), "not a float"),
        ("x = 1", True, "not an int"),
        ("x = True", Typed("maybe"), "not a bool"),
        ("x = ''", [1], "not a str"),
        ("x = []", "a,b", "not a list"),
        ("x: int = 1", None, "not an int"),
        ("x: Literal['a', 'b'] = 'a'", Typed("c"), "one of 'a', 'b'"),
    ],
)
def test_value_of_another_type_is_refused(cell, value, cause):
    with pytest.raises(NbflowError, match=f"a.ipynb: parameter 'x': .*{cause}"):
        bound(cell, value)


@given(st.text() | st.just("${yyyy} ${yyy}"))
def test_text_from_a_notebook_stays_text(text):
    assert bound("x = ''", text, Origin.CALLER) == text


@given(
    st.sampled_from(
        ["int", "float", "bool", "date", "datetime", "Decimal", "list[int]", "dict", "set", "tuple", "Any"]
    ),
    st.text() | st.text("[]{}:,'\"&*!|>-?01.e T/$y\n", max_size=12),
)
def test_any_typed_text_gives_a_value_or_a_clear_error(annotation, text):
    with suppress(NbflowError):
        value = bound(f"x: {annotation}", Typed(text))
        assert annotation == "Any" or annotation.startswith(type(value).__name__)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("p.yaml", b"\xef\xbb\xbfcode: 007\r\nday: 2024-01-03  \r\n\r\n"),
        ("p.json", b'{\n\t"code": "007",\n\t"day": "2024-01-03"\n}'),
    ],
)
def test_parameter_file_as_people_save_it(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    assert read_params(tmp_path / name) == {"code": "007", "day": "2024-01-03"}


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"a: 1\na: 2", "given twice"), (b"a=1", "name: value"), ("a: é".encode("utf-16"), "UTF-8"), (b"a: [", "line 1")],
)
def test_bad_parameter_file_names_the_cause(tmp_path, content, cause):
    (tmp_path / "p.yaml").write_bytes(content)
    with pytest.raises(NbflowError, match=cause):
        read_params(tmp_path / "p.yaml")


@pytest.mark.parametrize(
    ("cell", "value"),
    [
        ('x: date = "2024-01-31"', date(2024, 1, 31)),
        ('x: datetime | None = "2024-01-31 06:00"', datetime(2024, 1, 31, 6)),
        ('x: tuple[date, ...] = ("2024-01-31",)', (date(2024, 1, 31),)),
        ('x: Decimal = "0.10"', Decimal("0.10")),
        ('x: date = ""', ""),
        ('x: date | str = "2024-01-31"', "2024-01-31"),
        ('x = "2024-01-31"', "2024-01-31"),
    ],
)
def test_a_default_written_as_text_gets_its_declared_type(cell, value):
    binding = bind("a.ipynb", declared_in(parse_cell(cell)), {}, datetime(2024, 3, 1), Secrets())
    assert decode(binding.values["x"]) == value
    assert ("x" in binding.injected) == (not isinstance(value, str))


@pytest.mark.parametrize(
    "text",
    ['"eu", "us"', "'eu','us',", 'eu, "us"', '("eu", "us")', "{'eu', 'us'}", "eu\nus\n", '"eu",\n"us"', "eu, us"],
)
def test_a_list_is_read_as_people_type_it(text):
    assert bound('x = ["a"]', Typed(text)) == ["eu", "us"]


def test_quotes_in_a_typed_list_keep_commas_and_must_be_straight():
    assert bound("x = []", Typed('"a, b", "007", 7')) == ["a, b", "007", 7]
    with pytest.raises(NbflowError, match="curly quotes"):
        bound("x = []", Typed("\u201ceu\u201d, \u201cus\u201d"))
