"""The source of the last release, which had no ledger and no recorded replies."""

import subprocess
from pathlib import Path

RELEASE = "6494d34"


def unpack_release(folder: Path) -> Path:
    """Takes it from the clone's history. With `folder` as PYTHONPATH, the `nbflow` command runs that source."""
    command = ["git", "archive", RELEASE, "nbflow"]
    archive = subprocess.run(command, cwd=Path(__file__).parent.parent, stdout=subprocess.PIPE, check=True).stdout
    folder.mkdir(exist_ok=True)
    subprocess.run(["tar", "-x"], cwd=folder, input=archive, check=True)
    return folder
