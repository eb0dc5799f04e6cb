"""Has Spark started and primed when a slot comes due, since a server idles out between daily slots."""

import os
import subprocess
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from nbflow.in_notebook.process.environment import apply_changes
from nbflow.model.errors import NbflowError
from nbflow.model.settings import SparkSettings
from nbflow.model.tasks import Observer, SparkUse
from nbflow.spark_server import uses_warm_server

_MOST_SERVERS = 3  # for one schedule; starting more would end the first ones, as too many are idle


class SparkUses(Observer):
    """Notes the servers that one run asks for."""

    def __init__(self) -> None:
        self.uses: list[SparkUse] = []

    def used_spark(self, use: SparkUse) -> None:
        if use not in self.uses:
            self.uses.append(use)


class SparkWarmer:
    def __init__(self) -> None:
        self._last_uses: dict[str, list[SparkUse]] = {}  # by schedule; only in memory, since options may be secret
        self._primers: list[subprocess.Popen[bytes]] = []

    def remember(self, schedule: str, uses: list[SparkUse], *, complete: bool) -> None:
        """A run that ended early may not have got as far as Spark, so it can only add to what is known."""
        known = [] if complete else self._last_uses.get(schedule, [])
        self._last_uses[schedule] = known + [use for use in uses if use not in known]

    def warm(self, schedule: str, folders: Iterable[Path], settings: SparkSettings, *, until: float) -> None:
        """Warms the servers of the schedule's last run, or else those of `folders`, whose notebooks name Spark."""
        self._primers = [primer for primer in self._primers if primer.poll() is None]
        uses = self._last_uses.get(schedule) or [SparkUse(str(folder)) for folder in folders]
        if not uses or not uses_warm_server(settings):
            return
        from nbflow.spark_server.config import ServerConfig
        from nbflow.spark_server.registry import reserve

        for use in uses[:_MOST_SERVERS]:
            with suppress(NbflowError, OSError):  # the run reports it
                asked = replace(settings, conf=settings.conf | use.options)
                config = ServerConfig.of(Path(use.folder), asked, apply_changes(os.environ, use.variables))
                if server := reserve(config, until):
                    command = [sys.executable, "-P", "-m", "nbflow.in_notebook.spark.priming", str(server.state)]
                    quiet = subprocess.DEVNULL
                    self._primers.append(subprocess.Popen(command, stdin=quiet, stdout=quiet, stderr=quiet))

    def close(self) -> None:
        for primer in self._primers:
            primer.kill()
            primer.wait()
