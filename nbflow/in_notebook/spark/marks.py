"""Which mark a request leaves on the warm server. One that is not known to be harmless marks it as spent."""

import re

from pyspark.sql.connect.proto import Command, Relation

from nbflow.in_notebook.spark.lexer import pieces
from nbflow.model.errors import NbflowError
from nbflow.spark_server.server import Mark

_PRIVATE_SQL = re.compile(
    r"[\s(]*(select|with|values|from|table|show|desc|describe|explain|set|reset|use|declare|refresh|uncache|clear"
    r"|drop\s+view|create\s+(or\s+replace\s+)?temp(orary)?\s+view)\b",
    re.IGNORECASE,
)
_CACHING_SQL = re.compile(r"\s*(cache|create\s+(or\s+replace\s+)?global\s+temp(orary)?\s+view)\b", re.IGNORECASE)
_PRIVATE_COMMANDS = {"register_function", "register_table_function", "register_data_source", "ml_command"}
_PRIVATE_CATALOG = re.compile(r"(list|get|current|set_current|refresh|is|uncache|clear)_.*|.*_(exists|temp_view)")


def of_command(command: Command) -> Mark | None:
    match kind := command.WhichOneof("command_type"):
        case "sql_command":
            relation = command.sql_command.input
            return of_sql(relation.sql.query or relation.with_relations.root.sql.query)
        case "create_dataframe_view":
            return Mark.CACHED if command.create_dataframe_view.is_global else None
        case "write_operation":
            return Mark.SPENT if command.write_operation.HasField("table") else None
    return None if kind in _PRIVATE_COMMANDS else Mark.SPENT


def of_relation(relation: Relation) -> Mark | None:
    kind = relation.catalog.WhichOneof("cat_type")
    if kind is None or _PRIVATE_CATALOG.fullmatch(kind):
        return None
    return Mark.CACHED if kind == "cache_table" else Mark.SPENT


def of_sql(text: str) -> Mark | None:
    try:
        code = " ".join(piece for kind, piece in pieces(text) if kind == "code")
    except NbflowError:
        return None  # Spark will refuse it too, in its own words
    if _PRIVATE_SQL.match(code):
        return None
    return Mark.CACHED if _CACHING_SQL.match(code) else Mark.SPENT
