"""Environment variables: filling in `${LAKE:-default}` in nbflow.toml's parameters, and those that code names."""

import re
from collections.abc import Callable, Iterable, Mapping, Set
from typing import Any

from nbflow.model.errors import NbflowError

_VARIABLE = re.compile(r"\$(\$?)\{([A-Za-z_]\w*)(?::-([^{}]*))?\}", re.ASCII)
_ENDING = re.compile(r"_[A-Z][A-Z0-9_]*")


class UnsetVariable(NbflowError):
    """A parameter names a variable that has no value."""


def fill_variables(value: Any, variables: Callable[[], Mapping[str, str]], *, key: str) -> Any:
    """Fills in the variables in a value's texts. `$${LAKE}` stands for the text `${LAKE}`; date tokens stay."""

    def fill(match: re.Match[str]) -> str:
        from nbflow.model.date_tokens import is_token  # every command reads settings, and few have a ${...}

        escaped, name, default = match.groups()
        if is_token(name):
            return match[0]
        if escaped:
            return match[0][1:]
        text = variables().get(name) or default
        if text is None:
            raise UnsetVariable(
                f"{key}: the variable {name} is not set. Put it in the environment or in .env, give it a default"
                f" as in ${{{name}:-default}}, or write $${{{name}}} for that very text."
            )
        return text

    if isinstance(value, list):
        return [fill_variables(inner, variables, key=key) for inner in value]
    if isinstance(value, dict):
        return {name: fill_variables(inner, variables, key=f"{key}.{name}") for name, inner in value.items()}
    return _VARIABLE.sub(fill, value) if isinstance(value, str) else value


def named_by(texts: Set[str], variables: Iterable[str]) -> list[str]:
    """The variables whose name is one of the texts, or starts with one like "SHOP_", or ends with one like "_URL"."""
    starts = tuple(text for text in texts if text.endswith("_") and text.strip("_"))
    endings = tuple(filter(_ENDING.fullmatch, texts))
    return [name for name in variables if name in texts or name.startswith(starts) or name.endswith(endings)]
