"""Starts the fork server and Spark that notebooks will need, ahead of their run."""

import re
from pathlib import Path

from nbflow.engine import preload
from nbflow.engine.launcher import Launcher
from nbflow.engine.preload import PERFORMER
from nbflow.model.settings import Settings
from nbflow.sources.flow_files import FlowFile, read_source


def server_for(code: str, folder: Path) -> preload.Preload:
    """As for a notebook, on servers of their own: one that has built an IPython shell is slower to fork."""
    server, modules = preload.choose(code, folder)
    return preload.Preload(f"{server}-functions", (PERFORMER, *(name for name in modules if name != preload.KERNEL)))


def warm_up(launcher: Launcher, settings: Settings, files: list[Path], cwd: Path | None = None) -> None:
    if settings.cluster:  # they will run elsewhere
        return
    spark, started = settings.spark, set()
    for file in files:  # grows by the subtasks that it names
        notebook, folder = read_source(file), (cwd or file.parent).resolve()
        if folder not in started and (
            preload.uses_spark(notebook.text) or (spark.share and "pyspark" in notebook.text)
        ):
            from nbflow.spark_server import prestart

            prestart(folder, spark)
            started.add(folder)
        if isinstance(notebook, FlowFile):
            if preload.FORKS:
                launcher.preload(*server_for(notebook.text, folder))
            named = re.findall(r"""\b(?:notebook|invoke)\(\s*["']([^"'{]+)["']""", notebook.text)
            files += {(file.parent / path).resolve() for path in named}.difference(files)
            continue
        if preload.FORKS and notebook.language == "python":
            launcher.preload(*preload.choose(notebook.text, folder))
        files += {(file.parent / call.path).resolve() for call in notebook.subtasks}.difference(files)
