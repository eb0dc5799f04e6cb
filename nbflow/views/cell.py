"""What a cell that is run by hand shows of the tasks that it has started."""

import os
from html import escape
from pathlib import Path
from urllib.parse import quote

from nbflow.model.tasks import Kind, Task
from nbflow.store import Store
from nbflow.views.text import outline

_SHOWN = 20


def describe_children(store: Store, parent: Task, first: int, folder: Path) -> tuple[str, str]:
    """Returns the children from position `first` on, as text and as HTML. Links are relative to `folder`."""
    children = [
        child for child in store.tasks.children(parent.id) if child.position >= first and child.kind != Kind.LOOP
    ]
    lines = [text for child in children[-_SHOWN:] for _, text in outline(store, child)]
    paths = []
    if not any(child.status.active for child in children):
        lines += [f"\n{child.error.traceback}" for child in children if child.error and child.error.traceback][-1:]
        paths = [path for child in children[-_SHOWN:] if (path := store.notebook(child))]
    text = [*lines, *(f"Output notebook: {path}" for path in paths)]
    html = [*map(escape, lines), *(f"Output notebook: {notebook_link(path, folder)}" for path in paths)]
    return "\n".join(text), "<pre>{}</pre>".format("\n".join(html))


def notebook_link(notebook: Path, folder: Path) -> str:
    """A relative link to a notebook, which Jupyter opens in a tab of its own."""
    return f'<a href="{quote(os.path.relpath(notebook, folder))}">{escape(notebook.name)}</a>'
