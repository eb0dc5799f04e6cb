"""The pages that start a run: the choice of a notebook, and its form."""

from itertools import islice

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from nbflow.model.errors import NbflowError
from nbflow.store import Store
from nbflow.web.forms import Form, notebooks_in, typed_for
from nbflow.web.handlers import fields, page, threaded, with_store
from nbflow.web.visitor import require_owner, url


def show(request: Request, store: Store) -> Response:
    require_owner()
    if source := request.query_params.get("notebook"):
        like = store.runs.get(request.query_params.get("like"))
        typed = typed_for(like) if like else {}
        return page(request, "form.html", form=Form(store.project, source), typed=typed, date="", problem="")
    return page(request, "start.html", notebooks=list(islice(notebooks_in(store.project), 500)))


async def start(request: Request) -> Response:
    sent = await fields(request)
    form = await with_store(request, lambda _, store: Form(store.project, sent.get("notebook", "")))
    try:
        run = form.run(sent)
        await request.app.state.started.start(run)
    except NbflowError as refusal:
        return page(
            request, "form.html", 400, form=form, typed=form.echo(sent), date=sent.get("date", ""), problem=str(refusal)
        )
    return RedirectResponse(url(f"/runs/{run.id}"), 303)


ROUTES = [threaded("/start", show), Route("/start", start, methods=["POST"])]
