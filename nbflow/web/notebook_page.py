"""A task's output notebook, to read or to download."""

import re

from starlette.requests import Request
from starlette.responses import HTMLResponse, Response, StreamingResponse

from nbflow.store import Store
from nbflow.web.handlers import chunks, existing_file, locate_attempt, threaded
from nbflow.web.notebooks import POLICY, render_notebook


def notebook(request: Request, store: Store) -> Response:
    path = existing_file(store.notebook(locate_attempt(request, store)), "output notebook")
    # `sandbox` holds even when the address is opened outside its frame.
    policy = f"sandbox; {POLICY}; frame-ancestors 'self'"
    return HTMLResponse(render_notebook(path), headers={"Content-Security-Policy": policy})


def download(request: Request, store: Store) -> Response:
    path = existing_file(store.notebook(locate_attempt(request, store)), "output notebook")
    name = re.sub(r"[^\w.-]", "_", path.name, flags=re.ASCII)
    headers = {"Content-Disposition": f'attachment; filename="{name}"'}
    return StreamingResponse(chunks(path), media_type="application/x-ipynb+json", headers=headers)


ROUTES = [threaded("/tasks/{id}/notebook", notebook), threaded("/tasks/{id}/download", download)]
