"""Message templates: text with `{field}` in it, and nothing else."""

import re
from collections.abc import Mapping
from functools import lru_cache
from string import Formatter

from nbflow.model.errors import NbflowError, closest

_SHARED = ("status", "result", "error", "rows", "duration", "notebook", "run", "date", "schedule")
_COUNTS = ("total", "succeeded", "failed", "skipped", "failures")
FIELDS = {
    "item": ("item", "index", "attempt", "loop", *_SHARED),
    "summary": ("loop", *_COUNTS, *_SHARED),
    "run": (*_COUNTS, *_SHARED),
}
LONGEST = 10_000


@lru_cache(maxsize=64)
def parse(template: str, kind: str) -> list[tuple[str, str | None]]:
    """Pairs of literal text and the field that follows it."""
    if len(template) > LONGEST:
        raise NbflowError(f"The {kind} message template is longer than {LONGEST:,} characters.")
    fields = FIELDS[kind]
    try:
        parts = list(Formatter().parse(template))
    except ValueError:
        raise NbflowError(
            f"The {kind} message template has a brace without its partner. For a brace itself, write {{{{ or }}}}."
        ) from None
    if doubled := re.search(rf"(?<!{{){{{{\s*({'|'.join(fields)})\s*}}}}(?!}})", template):
        raise NbflowError(f"In the {kind} message template, write {{{doubled[1]}}}, not {doubled[0]}.")
    for _, name, form, conversion in parts:
        if name is not None and (name not in fields or form or conversion):
            written = name + (f"!{conversion}" if conversion else "") + (f":{form}" if form else "")
            raise NbflowError(
                f"The {kind} message template has an unknown field {{{written}}}.{closest(name, fields)}"
                f" A field is one of these bare names: {', '.join(fields)}."
            )
    return [(text, name) for text, name, _, _ in parts]


def render(template: str, kind: str, values: Mapping[str, object]) -> str:
    return "".join(text + (str(values[name]) if name else "") for text, name in parse(template, kind))
