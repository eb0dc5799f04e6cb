"""Starts the fork server and Spark that notebooks will need, ahead of their run."""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

from nbflow.engine import preload
from nbflow.engine.launcher import Launcher
from nbflow.model.settings import Settings
from nbflow.sources.flow_files import FlowFile, read_source


def warm_up(
    launcher: Launcher,
    settings: Settings,
    files: list[Path],
    cwd: Path | None = None,
    *,
    start_spark: Callable[[Path], None] | None = None,
) -> None:
    """With `start_spark`, that is called for each folder that needs Spark, and no server is started here."""
    if settings.cluster:  # they will run elsewhere
        return
    spark, started = settings.spark, set()
    for file in files:  # grows by the subtasks that it names
        notebook, folder = read_source(file), (cwd or file.parent).resolve()
        needs_spark = preload.uses_spark(notebook.text) or (spark.share and "pyspark" in notebook.text)
        if needs_spark and folder not in started:
            from nbflow.spark_server import prestart

            (start_spark or partial(prestart, settings=spark))(folder)
            started.add(folder)
        if isinstance(notebook, FlowFile):
            if preload.FORKS:
                launcher.preload(*preload.choose_for_function(notebook.text, folder).in_advance(is_first=False))
            named = re.findall(r"""\b(?:notebook|invoke)\(\s*["']([^"'{]+)["']""", notebook.text)
        else:
            if preload.FORKS_KERNELS and notebook.language == "python":
                launcher.preload(*preload.choose(notebook.text, folder).in_advance(is_first=file is files[0]))
            named = [call.path for call in notebook.subtasks]
        files += {(file.parent / path).resolve() for path in named}.difference(files)
