"""Against a server that we didn't write."""

import pytest

from nbflow import Api, Cursor, NextUrl
from nbflow.in_notebook.http import ApiError

FEBRUARY = {"date__startswith": "2012-02", "_shape": "objects", "_size": 7}


@pytest.mark.parametrize("paginate", [Cursor("next", "_next"), NextUrl("next_url"), None], ids=str)
def test_a_month_of_weather_arrives_as_in_the_source(weather, paginate):
    rows = Api(f"{weather.url}/seattle").rows("/weather.json", FEBRUARY, "rows", paginate)
    assert list(rows) == weather.rows[31:60]


def test_the_whole_table_arrives_though_datasette_caps_a_page(weather):
    rows = Api(weather.url).rows("/seattle/weather.json", {"_shape": "array", "_size": "max"})
    assert list(rows) == weather.rows


def test_csv_holds_the_same_values(weather):
    rows = Api(weather.url).rows("/seattle/weather.csv", {"_stream": "on"})
    assert list(rows) == [{name: str(value) for name, value in row.items()} for row in weather.rows]


def test_a_truncated_query_is_an_error(weather):
    with pytest.raises(ApiError, match="truncated is True"):
        list(Api(weather.url).rows("/seattle.json", {"sql": "select * from weather"}, "rows"))
