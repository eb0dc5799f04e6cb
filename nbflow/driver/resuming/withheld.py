"""A run's secret parameters: withheld from the store, and found again for a resume."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice, product
from typing import Any
from urllib.parse import quote, quote_plus

from msgspec.structs import replace

from nbflow.model.errors import NbflowError
from nbflow.model.keys import keyed_digest
from nbflow.model.masking import MASK, Secrets, is_secret_name, placeholder
from nbflow.model.settings import Settings
from nbflow.model.tasks import Run, Values
from nbflow.model.values import Typed, brief, encode, tag
from nbflow.project.folder import Project
from nbflow.sources.coercion import read_params
from nbflow.sources.parameters import Origin

_SYSTEM_VARIABLES = {"USER", "USERNAME", "LOGNAME", "PWD", "HOME", "HOST", "HOSTNAME", "PATH", "MAIL", "SHELL", "LANG"}
"""The system sets these, so they never hold the secret of a parameter such as `pwd` or `user`."""

_MOST_GUESSES = 1000  # at how the secrets inside one value were spelled


def known_secrets(project: Project) -> Secrets:
    """Variables that are named as secrets are masked even if a notebook reads them by itself."""
    return Secrets(
        {value: name for name, value in project.variables().items() if len(value) >= 8 and is_secret_name(name)}
    )


def withhold(project: Project, run: Run, *, hidden: set[str], secrets: Secrets) -> Run:
    """The run as it may be stored. `hidden` names the parameters that its notebooks declare as secrets."""
    masked = {
        name: placeholder(name) if name in hidden or is_secret_name(name) else secrets.value(value)
        for name, value in run.params.items()
    }
    withheld = tuple(name for name in masked if masked[name] != run.params[name])
    digests = {name: value_digest(project, run.params[name]) for name in withheld}
    return replace(run, notify=(), params=masked, withheld=withheld, digests=digests)


def value_digest(project: Project, encoded: Any) -> str:
    return keyed_digest(project.digest_key(), encoded)


def restore(
    project: Project, run: Run, given: Values, *, notify: Sequence[str] = (), settings: Settings | None = None
) -> Run:
    """The stored run with its withheld parameters, other than those `given`, found again.

    A secret comes from where it came before, else from a variable. A value that only holds a secret, or equals one,
    is taken only if it is the run's own, or differs from that in nothing but the secrets inside it.
    """
    for name in given.keys() - run.withheld:
        raise NbflowError(f"A resume keeps the run's parameters, so {name!r} can't change. Start a new run instead.")
    settings, variables = settings or project.settings(), project.variables()
    file = project.folder / run.params_file if run.params_file else None
    sources = {
        Origin.COMMAND: read_params(file) if file and file.is_file() else {},
        Origin.SCHEDULE: settings.schedules[run.schedule].params if run.schedule in settings.schedules else {},
        Origin.PROJECT: settings.params,
    }
    params, secrets = run.params | given, known_secrets(project)
    for name, value in given.items():
        secrets.find(name, value, _is_secret(run, name))
    # Secrets go first, since the other values are rebuilt from them.
    for name in sorted(set(run.withheld) - given.keys(), key=lambda name: (not _is_secret(run, name), name)):
        source = sources[Origin(run.origins[name])]
        found = [encode(source[name])] if source.get(name) is not None else []
        text = variables.get(name.upper(), variables.get(name))
        if text and name.upper() not in _SYSTEM_VARIABLES:
            found.append(encode(Typed(text)))
        if not _is_secret(run, name):
            found = _own_values(project, run, name, found=found, secrets=secrets)
            if not found and not run.digests and name in source:  # a run from before digests were kept
                found = [encode(source[name])]
        if not found:
            raise NbflowError(_how_to_give(run, name))
        params[name] = found[0]
        secrets.find(name, params[name], _is_secret(run, name))
    return replace(run, params=params, notify=tuple(notify))


def differs_only_in_secrets(masked: Any, encoded: Any) -> bool:
    """Whether `encoded` is the masked value with some text in place of each mask."""
    if isinstance(masked, str) and MASK.search(masked):
        text = encoded[name] if (name := tag(encoded)) else encoded
        pattern = ".+".join(map(re.escape, MASK.split(masked)[::2]))
        return bool(MASK.fullmatch(masked) or (isinstance(text, str) and re.fullmatch(pattern, text, re.DOTALL)))
    if isinstance(masked, list) and isinstance(encoded, list):
        return len(masked) == len(encoded) and all(map(differs_only_in_secrets, masked, encoded))
    if isinstance(masked, dict) and isinstance(encoded, dict):
        return masked.keys() == encoded.keys() and all(differs_only_in_secrets(masked[k], encoded[k]) for k in masked)
    return bool(masked == encoded)


def _is_secret(run: Run, name: str) -> bool:
    return bool(run.params[name] == placeholder(name))


def _own_values(project: Project, run: Run, name: str, *, found: list[Any], secrets: Secrets) -> list[Any]:
    """Of the values `found` for a parameter, and those rebuilt from `secrets`, the ones that are the run's own."""
    masked = run.params[name]
    only_a_mask = isinstance(masked, str) and MASK.fullmatch(masked)  # which any value would fit
    alike = [value for value in found if not only_a_mask and differs_only_in_secrets(masked, value)]
    candidates = [*found, *_rebuilt(masked, secrets)]
    return alike + [value for value in candidates if value_digest(project, value) == run.digests.get(name)]


def _rebuilt(masked: Any, secrets: Secrets) -> Iterator[Any]:
    """What the masked value may have been, if its secrets have not changed."""
    spellings: dict[str, set[str]] = {}
    for value, name in secrets.known.items():
        if placeholder(name) in str(masked):
            spellings.setdefault(name, set()).update((value.strip(), quote(value, safe=""), quote_plus(value)))
    for choice in islice(product(*spellings.values()), _MOST_GUESSES):
        value = _unmasked(masked, dict(zip(spellings, choice, strict=True)))
        yield value
        if isinstance(value, str):
            yield encode(Typed(value))


def _unmasked(masked: Any, secrets: dict[str, str]) -> Any:
    if isinstance(masked, list):
        return [_unmasked(inner, secrets) for inner in masked]
    if isinstance(masked, dict):
        return {_unmasked(key, secrets): _unmasked(inner, secrets) for key, inner in masked.items()}
    return MASK.sub(lambda mask: secrets.get(mask[1], mask[0]), masked) if isinstance(masked, str) else masked


def _how_to_give(run: Run, name: str) -> str:
    advice = f"The parameter {name!r} holds a secret, so it was not stored. Give it again with `-p {name} VALUE`"
    if not _is_secret(run, name):
        return f"{advice}. It was {brief(run.params[name], 200)}"
    if name.upper() in _SYSTEM_VARIABLES:
        return f"{advice}."
    return f"{advice}, or set {name.upper()} in the environment or .env."
