"""A run's secret parameters: withheld from the store, and found again for a resume."""

from collections.abc import Sequence

from msgspec.structs import replace

from nbflow.model.coercion import read_params
from nbflow.model.errors import NbflowError
from nbflow.model.masking import Secrets, is_secret_name, placeholder
from nbflow.model.parameters import Origin
from nbflow.model.project import Project
from nbflow.model.settings import Settings
from nbflow.model.tasks import Run, Values
from nbflow.model.values import Typed, encode


def known_secrets(project: Project) -> Secrets:
    """Variables that are named as secrets are masked even if a notebook reads them by itself."""
    return Secrets(
        {value: name for name, value in project.variables().items() if len(value) >= 8 and is_secret_name(name)}
    )


def withhold(run: Run, hidden: set[str], secrets: Secrets, project: Project | None = None) -> Run:
    """The run as it may be stored. `hidden` names the parameters that its notebooks declare as secrets."""
    masked = {
        name: placeholder(name) if name in hidden or is_secret_name(name) else secrets.value(value)
        for name, value in run.params.items()
    }
    return replace(
        run, notify=(), params=masked, withheld=tuple(name for name in masked if masked[name] != run.params[name])
    )


def restore(
    project: Project, run: Run, given: Values, notify: Sequence[str] = (), settings: Settings | None = None
) -> Run:
    """Secrets are not stored. Each comes anew from `given`, from where it came before, or from a variable."""
    for name in given.keys() - run.withheld:
        raise NbflowError(f"A resume keeps the run's parameters, so {name!r} can't change. Start a new run instead.")
    settings, variables = settings or project.settings(), project.variables()
    file = project.folder / run.params_file if run.params_file else None
    sources = {
        Origin.COMMAND: read_params(file) if file and file.is_file() else {},
        Origin.SCHEDULE: settings.schedules[run.schedule].params if run.schedule in settings.schedules else {},
        Origin.PROJECT: settings.params,
    }
    params = run.params | given
    for name in set(run.withheld) - given.keys():
        variable = variables.get(name.upper(), variables.get(name))
        value = sources[Origin(run.origins[name])].get(name, variable and Typed(variable))
        if value is None:
            raise NbflowError(
                f"The parameter {name!r} holds a secret, so it was not stored. Give it again with `-p {name} VALUE`,"
                f" or set {name.upper()} in the environment or .env."
            )
        params[name] = encode(value)
    return replace(run, params=params, notify=tuple(notify))
