"""Schedules: when their slots are due, running each slot once, and backfill."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from nbflow.scheduler.standing import LastSlot, Overview, Standing, overview, pause

if TYPE_CHECKING:
    from nbflow.engine.launcher import Launcher
    from nbflow.project.folder import Project

__all__ = ["LastSlot", "Overview", "Standing", "keep_schedules", "overview", "pause"]


async def keep_schedules(project: "Project", launcher: "Launcher", remark: Callable[[str], None]) -> None:
    """Run the project's schedules until cancelled, then wind down the runs. The next start resumes them."""
    from nbflow.scheduler.keeper import keep

    await keep(project, launcher, remark)
