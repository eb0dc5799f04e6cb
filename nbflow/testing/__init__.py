"""The `nbflow_project` fixture. pytest loads this module in every session, so it imports nothing until it is used."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from nbflow.testing.project import IsolatedProject


@pytest.fixture
def nbflow_project(request: pytest.FixtureRequest, tmp_path: Path) -> Iterator["IsolatedProject"]:
    """A copy of the nbflow project, as the working directory. Its `run` is offline, and notifies nobody."""
    from nbflow.in_notebook.ledger import SAVE_ONLY_VARIABLE
    from nbflow.project.folder import PROFILE_VARIABLE, Project
    from nbflow.testing.project import IsolatedProject

    with pytest.MonkeyPatch.context() as patch:
        patch.delenv(PROFILE_VARIABLE, raising=False)
        patch.chdir(request.config.rootpath)
        project = IsolatedProject(Project.find(request.path).folder, tmp_path.resolve() / "project")
        patch.setenv(SAVE_ONLY_VARIABLE, str(tmp_path.resolve()))
        patch.chdir(project.folder)
        yield project
