"""The pages that start a run: the choice of a notebook, and its form."""

from collections.abc import Mapping
from itertools import islice
from secrets import token_hex

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from nbflow.model.errors import NbflowError
from nbflow.model.keys import digest
from nbflow.model.tasks import Run
from nbflow.store import Store
from nbflow.web.forms import Form, given, notebooks_in, typed_for
from nbflow.web.handlers import fields, page, threaded, with_store
from nbflow.web.visitor import require_owner, url

MOST_LISTED = 500


def show(request: Request, store: Store) -> Response:
    """The list of notebooks, or one's form. `like=RUN`, `p.NAME=text` and `date=` fill the form in."""
    require_owner()
    asked = request.query_params
    if not asked.get("notebook"):
        return page(request, "start.html", notebooks=list(islice(notebooks_in(store.project), MOST_LISTED)))
    form, like = _read_form(store, asked)
    typed = (typed_for(like) if like else {}) | given(asked)
    date = asked.get("date", like.moment.date().isoformat() if like else "")
    return _form_page(request, form, like, typed=typed, date=date)


async def start(request: Request) -> Response:
    sent = await fields(request)
    form, like = await with_store(request, lambda _, store: _read_form(store, sent))
    try:
        run, started = form.run(sent, like), request.app.state.started
        key = digest(sent) if sent.get("once") else run.id  # a script sends no `once`, and means each request
        id = await started.once(key, lambda: started.start(run), lasting=True)
    except NbflowError as refusal:
        # Secrets too go back to the one who typed them. Without them, the next Start would run on the defaults.
        return _form_page(request, form, like, typed=given(sent), date=sent.get("date", ""), problem=str(refusal))
    return RedirectResponse(url(f"/runs/{id}"), 303)


def _read_form(store: Store, asked: Mapping[str, str]) -> tuple[Form, Run | None]:
    return Form(store.project, asked.get("notebook", "")), store.runs.get(asked.get("like"))


def _form_page(
    request: Request, form: Form, like: Run | None, *, typed: dict[str, str], date: str, problem: str = ""
) -> Response:
    values = {"form": form, "like": like, "typed": typed, "date": date, "problem": problem, "once": token_hex(8)}
    return page(request, "form.html", 400 if problem else 200, **values)


ROUTES = [threaded("/start", show), Route("/start", start, methods=["POST"])]
