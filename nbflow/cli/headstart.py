"""Starts the fork server and Spark before the driver's own imports, so that all three load side by side."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from nbflow.engine import preload
from nbflow.engine.launcher import Launcher
from nbflow.model.errors import NbflowError

if TYPE_CHECKING:
    from nbflow.project.folder import Project


@contextmanager
def head_start(
    files: Sequence[Path], cwd: Path | None, cluster: str | None, project: "Project | None" = None
) -> Iterator[tuple["Project", Launcher]]:
    with Launcher() as launcher:
        if preload.FORKS and files[0].suffix == ".ipynb" and not cluster:
            launcher.address("warm", [preload.KERNEL])
        from nbflow.engine.warming import warm_up
        from nbflow.project.folder import Project

        project = project or Project.find(files[0])
        with suppress(NbflowError):  # the driver reports it
            if not cluster:
                warm_up(launcher, project.settings(), [file.resolve() for file in files], cwd)
        yield project, launcher
