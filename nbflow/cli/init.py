"""`init`."""

from pathlib import Path

import click


@click.command()
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path), default=".")
def init(folder: Path) -> None:
    """Copy the example notebooks into a folder. Files that are there stay as they are."""
    from importlib.resources import files

    folder.mkdir(parents=True, exist_ok=True)
    for example in sorted(files("nbflow_examples").iterdir(), key=lambda example: example.name):
        target = folder / example.name
        if target.exists():
            click.echo(f"kept    {target}")
        elif example.is_file():
            target.write_bytes(example.read_bytes())
            click.echo(f"created {target}")
    click.echo(f"\nNext: nbflow run {folder / 'parent.ipynb'}")
