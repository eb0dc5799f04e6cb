"""Durable loops: `loop` and `repeat`."""

import contextvars
import inspect
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, Literal, get_args

from nbflow.in_notebook import scope
from nbflow.in_notebook.definitions import count
from nbflow.in_notebook.jupyter import Panel, explain_stop
from nbflow.in_notebook.loops import printing, stopping
from nbflow.in_notebook.loops.attempts import PlannedItem
from nbflow.in_notebook.loops.item_lists import MOST_ITEMS, listed
from nbflow.in_notebook.loops.results import Results
from nbflow.in_notebook.loops.runner import ItemRunner
from nbflow.in_notebook.runtime import driver, runtime
from nbflow.in_notebook.tracking import effects
from nbflow.in_notebook.tracking.bytecode import for_variables
from nbflow.in_notebook.tracking.captures import Captures, describe_variables
from nbflow.model.errors import NbflowError, Outage, ResumeRefused, TaskFailed, describe
from nbflow.model.keys import digest
from nbflow.model.protocol import BeginLoop, CancelChildren, DescribeCell
from nbflow.model.retry import RetryPolicy
from nbflow.model.reuse import Facts, forecast, still_owed
from nbflow.model.tasks import Failure, LoopOptions, NotifyMode, Status
from nbflow.model.times import Duration, seconds
from nbflow.model.values import encode_all

OnError = Literal["continue", "stop", "ignore"]


def loop(
    body: Callable[[Any], Any],
    items: Any,
    workers: int = 1,
    retries: int = 0,
    on_error: OnError = "continue",
    notify: NotifyMode | None = None,
    key: Any = None,
    *,
    retry_delay: Duration = 1,
    message: str | None = None,
    reuse: bool | None = None,
) -> Results:
    """Calls `body(item)` for each item, and returns the results in item order. A resume skips the finished items.

        def fetch(day):
            return nbflow.save(api.rows("/orders", params={"date": day}), "data/orders", partition={"date": day})

        counts = nbflow.loop(fetch, nbflow.dates("2024-01-01", "2024-01-31"), workers=8, retries=2)

    The list has None for an item that failed or was skipped; its `.failures` and `.skipped` name those.

    Args:
        body: A function of one item, which is safe to repeat. It may loop, invoke notebooks, or call `nbflow.skip`.
        items: Values such as dates, ids or dicts, or a table, whose rows give `row.day`.
        workers: How many items run at once, in threads.
        retries: Further attempts at a failed item.
        on_error: "continue" tries every item and then fails, "stop" fails at the first, "ignore" succeeds.
        notify: Report "each" item, the "failures", or one "summary".
        key: Names a loop that nothing but its order tells from another.
        retry_delay: The wait before the first retry: seconds, or text like "1m". It doubles.
        message: A template for those reports, like "{item}: {result}".
        reuse: True has a resume skip finished items, and False run them again. By default nbflow judges the body.
    """
    if callable(items) and not callable(body):
        raise NbflowError(f"A loop takes its body first, and then the items: nbflow.loop({_name(items)}, items).")
    if not hasattr(items, "__iter__") and not hasattr(items, "__getitem__"):
        raise NbflowError(f"A loop's items are a list or a table, not {items!r}. To count, write range(...).")
    _check_choice("on_error", on_error, get_args(OnError))
    workers, values = count(workers, "workers", least=1), runtime().expand_default(listed(items))
    options = LoopOptions(reuse, ignores_failures=on_error == "ignore", parallel=workers > 1)
    with _looping(
        body,
        body,
        options,
        retries=retries,
        retry_delay=retry_delay,
        notify=notify,
        message=message,
        key=key,
        items=values,
    ) as (runner, show):
        to_run: list[PlannedItem] = []
        for value in values:
            if planned := runner.add(value, after_work=bool(to_run)):
                to_run.append(planned)
        runner.admit(to_run)
        owed = runner.plan(to_run)
        to_run.reverse()
        show()

        def work() -> None:
            while not runner.stopping.is_set() and (planned := _pop(to_run)):
                if runner.run(planned) == Status.FAILED and on_error == "stop":
                    runner.stopping.set()

        if workers == 1:
            work()
        else:
            _in_threads(work, min(workers, len(to_run)), runner)
        if owed and not runner.stopping.is_set() and not runtime().started_by_hand():
            raise ResumeRefused(still_owed(owed))
    return runner.results


def repeat(
    body: Callable[..., Any],
    until: Callable[..., Any],
    limit: int = 1000,
    retries: int = 0,
    notify: NotifyMode | None = None,
    key: Any = None,
    *,
    retry_delay: Duration = 1,
    message: str | None = None,
    reuse: bool | None = None,
) -> Results:
    """The do-while loop: calls `body` until `until(result)` is true, and returns every round's result.

        nbflow.repeat(lambda previous=1: previous * 2, until=lambda result: result > 10)  # [2, 4, 8, 16]

    Args:
        body: Its parameter, if any, gets the round's number from 0, or the last result if it is named `previous`.
        until: A function of a round's result.
        limit: It is an error if this many rounds are not enough.
        retries, retry_delay, notify, message, key, reuse: As for `nbflow.loop`.
    """
    count(limit, "limit", least=1, most=MOST_ITEMS)
    parameters = list(inspect.signature(body).parameters.values())[:1]
    until_takes_result = not inspect.isfunction(until) or bool(inspect.signature(until).parameters)

    def call(number: int) -> Any:
        if not parameters:
            return body()
        if parameters[0].name != "previous":
            return body(number)
        if number:
            return body(runner.results[number - 1])
        return body(None) if parameters[0].default is parameters[0].empty else body()

    with _looping(
        body,
        call,
        LoopOptions(reuse),
        retries=retries,
        retry_delay=retry_delay,
        notify=notify,
        message=message,
        key=key,
    ) as (runner, show):
        diverged = False  # a round has had another result, so the stored ones after it followed from something else
        show()
        for number in range(limit):
            stopping.raise_if_interrupted()
            if planned := runner.add(number, after_work=True):
                if diverged:
                    planned = runner.with_other_inputs(planned, "the round before")
                runner.admit([planned])
                if runner.run(planned) == Status.FAILED:
                    break
                diverged |= not runner.kept_its_result(planned)
            elif runner.left or runner.results.failures:
                break
            if until(runner.results[-1]) if until_takes_result else until():
                runner.plan([])
                break
        else:
            raise NbflowError(f"`until` was still false after {limit} rounds. If more are needed, raise limit=.")
    return runner.results


@contextmanager
def _looping(
    body: Callable[..., Any],
    call: Callable[[Any], Any],
    options: LoopOptions,
    *,
    retries: int,
    retry_delay: Duration,
    notify: NotifyMode | None,
    message: str | None,
    key: Any,
    items: list[Any] | None = None,
) -> Iterator[tuple[ItemRunner, Callable[[], None]]]:
    """Begins and ends the loop's own task. Yields its runner, and a function that first shows its progress."""
    _check_choice("notify", notify, (None, *get_args(NotifyMode)))
    if not callable(body) or inspect.iscoroutinefunction(body) or inspect.isgeneratorfunction(body):
        raise NbflowError(
            "A loop's first argument is its body: a plain function, without `async` or `yield`."
            " Pass its name and don't call it, as in nbflow.loop(fetch, days)."
        )
    if not isinstance(options.reuse, bool | None):
        raise NbflowError(f"reuse must be True, False or None, not {options.reuse!r}.")
    retry, name = RetryPolicy(count(retries, "retries"), seconds(retry_delay)), _name(body)
    with effects.ignored():
        captures = Captures(body)
        around = for_variables(sys._getframe()) if key is None else encode_all({"key": key}, "argument")
    outermost = not scope.item.get()
    in_cell = outermost and runtime().is_interactive
    if in_cell:  # a later cell continues an unfinished loop only if it has the same items
        around = around | {"the items": digest(repr(items))}
    stopping.raise_if_interrupted()
    begin = BeginLoop(
        runtime().task_id(),
        name,
        captures.code,
        options=options,
        captured=captures.values,
        key=describe_variables(around),
        keyed=key is not None,
        texts=tuple(captures.texts),
        positional="index" in captures.names and "context" in captures.names,
        may_send=not captures.names.isdisjoint(("post", "put", "patch", "delete", "request", "write")),
        note="" if runtime().is_interactive else forecast(Facts(unknown=captures.unknown), options.reuse),
        notify=notify,
        message=message,
    )
    runner = ItemRunner(begin, call, captures, retry=retry)
    results, panel = runner.results, Panel()

    def describe_progress() -> tuple[str, str]:
        text, html = results.progress(stopping=runner.stopping.interrupted)
        if in_cell:
            more_text, more_html = driver().ask(DescribeCell(begin.task, runner.id))
            return f"{text}\n{more_text}".rstrip(), html + more_html
        return text, html

    def show() -> None:
        if in_cell:
            panel.update(*describe_progress())

    status, failure = Status.SUCCEEDED, None
    try:
        redrawing = panel.redrawing(describe_progress) if in_cell else nullcontext()
        with printing.routed(), runner.stopping.enclosing(), redrawing:
            yield runner, show
            stopping.raise_if_interrupted()
        if runner.fatal_error:
            raise runner.fatal_error
        if runner.left:
            raise TaskFailed(f"{runner.left:,} of {len(results):,} items of {name} have not run yet.")
        if (failed := results.failures) and not options.ignores_failures:
            many = f"{len(failed)} of {len(results)} items of {name} failed. The first was"
            what = many if len(failed) > 1 else f"{name} failed for"
            raise TaskFailed(f"{what} {failed[0].item}: {failed[0].reason}") from runner.first_error
    except BaseException as error:
        status = Status.FAILED if isinstance(error, Exception) else Status.CANCELLED
        if isinstance(error, Exception):
            failure = Failure(describe(error), decisive=isinstance(error, Outage | ResumeRefused))
        elif in_cell and isinstance(error, KeyboardInterrupt):
            explain_stop(
                error, f"Stopped {name} after {results.ended} of {len(results)} items. {runner.how_to_go_on()}"
            )
        raise
    finally:
        runner.end(status, failure)
        if outermost:
            panel.finish(*describe_progress())


def _in_threads(work: Callable[[], None], workers: int, runner: ItemRunner) -> None:
    crashes: list[BaseException] = []
    # Not Thread.join: an interrupted join may report a running thread as ended.
    ends: list[threading.Event] = []

    def guarded(ended: threading.Event) -> None:
        try:
            work()
        except BaseException as crash:
            crashes.append(crash)
            runner.stopping.set()
        finally:
            ended.set()

    try:
        for _ in range(workers):
            ended = threading.Event()
            threading.Thread(target=contextvars.copy_context().run, args=(guarded, ended), daemon=True).start()
            ends.append(ended)
        for ended in ends:
            ended.wait()
    except KeyboardInterrupt:  # the items under way get to finish, unless it comes again
        runner.stopping.interrupt()
        driver().tell(CancelChildren(runner.id))
        for ended in ends:
            ended.wait()
        raise
    if crashes:
        raise crashes[0]


def _pop(to_run: list[PlannedItem]) -> PlannedItem | None:
    try:
        return to_run.pop()
    except IndexError:
        return None


def _name(body: Any) -> str:
    body = getattr(body, "func", body)
    return str(getattr(body, "__name__", None) or getattr(body, "path", type(body).__name__)).replace(
        "<lambda>", "loop"
    )


def _check_choice(name: str, value: Any, choices: tuple[Any, ...]) -> None:
    if value not in choices:
        raise NbflowError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")
