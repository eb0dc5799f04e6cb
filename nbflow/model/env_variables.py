"""Environment variables in nbflow.toml's parameters: `${LAKE}`, or `${LAKE:-default}`."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from nbflow.model.errors import NbflowError

_VARIABLE = re.compile(r"\$(\$?)\{([A-Za-z_]\w*)(?::-([^{}]*))?\}", re.ASCII)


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
