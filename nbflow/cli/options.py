"""The options that several commands share, and the project's store that they work on."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from nbflow.model.errors import NbflowError

if TYPE_CHECKING:
    from nbflow.model.tasks import Values
    from nbflow.store import Store

Pairs = tuple[tuple[str, str], ...]

FILE = click.Path(path_type=Path)
params_option = click.option(
    "-p", "--param", "pairs", nargs=2, multiple=True, metavar="NAME VALUE", help="Set a parameter."
)
notify_option = click.option("--notify", multiple=True, metavar="URL", help="Send notifications here too.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print only the run's tree, as JSON.")


def typed_params(pairs: Pairs, file: Path | None = None) -> "Values":
    from nbflow.model.values import Typed, encode_all
    from nbflow.sources.coercion import read_params

    params: dict[str, Any] = read_params(file) if file else {}
    return encode_all(params | {name: Typed(value) for name, value in pairs}, "parameter")


def parse_renames(renames: tuple[str, ...]) -> dict[str, str]:
    if not all("=" in rename for rename in renames):
        raise NbflowError("--pass takes PARAM=OUTPUT.")
    return dict(rename.split("=", 1) for rename in renames)


def open_store() -> "Store":
    from nbflow.project.folder import Project
    from nbflow.store import Store

    return Store(Project.find())
