"""Durable loops: `loop` and `repeat`."""

import contextvars
import inspect
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Literal, get_args

from nbflow.in_notebook import scope
from nbflow.in_notebook.definitions import count
from nbflow.in_notebook.jupyter import Panel
from nbflow.in_notebook.loops import printing
from nbflow.in_notebook.loops.attempts import PlannedItem
from nbflow.in_notebook.loops.item_lists import MOST_ITEMS, listed
from nbflow.in_notebook.loops.results import Results
from nbflow.in_notebook.loops.runner import ItemRunner
from nbflow.in_notebook.runtime import driver, runtime
from nbflow.in_notebook.tracking import effects
from nbflow.in_notebook.tracking.bytecode import for_variables
from nbflow.in_notebook.tracking.captures import Captures, describe_variables
from nbflow.model.errors import NbflowError, Outage, ResumeRefused, TaskFailed, describe
from nbflow.model.protocol import BeginLoop, CancelChildren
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
    """Call `body(item)` for each item, and return the results in item order. A resume skips the finished items.

    on_error: "continue" tries every item and then fails, "stop" fails at the first, "ignore" succeeds and lists them.
    notify: report "each" item, the "failures", or one "summary", worded by the template `message`.
    key: names a loop that nothing but its order tells from another.
    reuse: True has a resume skip finished items, and False run them again. By default nbflow judges the body, or asks.
    """
    _check_choice("on_error", on_error, get_args(OnError))
    workers, values = count(workers, "workers", least=1), listed(items)
    options = LoopOptions(reuse, ignores_failures=on_error == "ignore", parallel=workers > 1)
    with _looping(
        body, body, options, retries=retries, retry_delay=retry_delay, notify=notify, message=message, key=key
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
                show()

        if workers == 1:
            work()
        else:
            _in_threads(work, min(workers, len(to_run)), runner)
        if owed and not runner.stopping.is_set():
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
    """The do-while loop: call `body` until `until(result)` is true, and return every round's result.

    A body with a parameter gets the round's number, from 0, or the last result if the parameter is named `previous`.
    It is an error if `limit` rounds are not enough.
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
        for number in range(limit):
            if planned := runner.add(number, after_work=True):
                if diverged:
                    planned = runner.with_other_inputs(planned, "the round before")
                runner.admit([planned])
                if runner.run(planned) == Status.FAILED:
                    break
                diverged |= not runner.kept_its_result(planned)
            elif runner.left or runner.results.failures:
                break
            show()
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
) -> Iterator[tuple[ItemRunner, Callable[[], None]]]:
    """Begins and ends the loop's own task. Yields its runner, and a function that redraws its progress."""
    _check_choice("notify", notify, (None, *get_args(NotifyMode)))
    if not callable(body) or inspect.iscoroutinefunction(body) or inspect.isgeneratorfunction(body):
        raise NbflowError("A loop's first argument is its body: a plain function, without `async` or `yield`.")
    if not isinstance(options.reuse, bool | None):
        raise NbflowError(f"reuse must be True, False or None, not {options.reuse!r}.")
    retry, name = RetryPolicy(count(retries, "retries"), seconds(retry_delay)), _name(body)
    with effects.ignored():
        captures = Captures(body)
        around = for_variables(sys._getframe()) if key is None else encode_all({"key": key}, "argument")
    begin = BeginLoop(
        runtime().task_id(),
        name,
        captures.code,
        options,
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
    runner = ItemRunner(begin, call, captures, retry)
    results, panel, outermost = runner.results, Panel(), not scope.item.get()
    due = time.monotonic() if outermost and runtime().is_interactive else float("inf")

    def show() -> None:
        nonlocal due
        if time.monotonic() > due:
            due = time.monotonic() + 0.2
            panel.update(*results.progress())

    status, failure = Status.SUCCEEDED, None
    try:
        with printing.routed():
            yield runner, show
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
        raise
    finally:
        runner.end(status, failure)
        if outermost:
            panel.finish(*results.progress())


def _in_threads(work: Callable[[], None], workers: int, runner: ItemRunner) -> None:
    crashes: list[BaseException] = []
    # Not Thread.join: an interrupted join may report a running thread as ended.
    ends = [threading.Event() for _ in range(workers)]

    def guarded(ended: threading.Event) -> None:
        try:
            work()
        except BaseException as crash:
            crashes.append(crash)
            runner.stopping.set()
        finally:
            ended.set()

    for ended in ends:
        threading.Thread(target=contextvars.copy_context().run, args=(guarded, ended), daemon=True).start()
    try:
        for ended in ends:
            ended.wait()
    except KeyboardInterrupt:  # the items under way get to finish, unless it comes again
        runner.stopping.set()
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
