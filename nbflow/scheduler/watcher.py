"""Follows the edits of nbflow.toml, and holds on to the last good settings."""

from collections.abc import Callable
from contextlib import suppress

from nbflow.model.errors import NbflowError
from nbflow.model.settings import Settings
from nbflow.project.folder import SETTINGS_FILE, Project
from nbflow.scheduler.schedules import CheckedSchedule, read_schedules


class SettingsWatcher:
    def __init__(self, project: Project, remark: Callable[[str], None]) -> None:
        self.settings = Settings()
        self.schedules: dict[str, CheckedSchedule] = {}
        self._project = project
        self._remark = remark
        self._seen = self._content()
        self._read: bytes | None = None
        self.ever_good = False

    def poll(self) -> bool:
        """Whether there are new, good settings."""
        # An editor may empty the file before it writes, so a content counts only when it is seen twice.
        before, self._seen = self._seen, self._content()
        if self._seen != before or self._seen == self._read:
            return False
        try:
            settings = self._project.settings()
            schedules = read_schedules(settings)
        except NbflowError as error:
            self._read = self._seen
            meanwhile = "The last good schedules keep running" if self.ever_good else "No schedule runs"
            self._remark(f"{error}\n{meanwhile} until this is mended.")
            return False
        if self._content() != self._seen:
            return False
        if schedules or self.schedules:
            self._remark(f"Read {len(schedules)} schedule{'s' * (len(schedules) != 1)} from {SETTINGS_FILE}.")
        self.settings, self.schedules, self._read, self.ever_good = settings, schedules, self._seen, True
        return True

    def _content(self) -> bytes:
        with suppress(OSError):  # reading the settings reports it
            return (self._project.folder / SETTINGS_FILE).read_bytes()
        return b""
