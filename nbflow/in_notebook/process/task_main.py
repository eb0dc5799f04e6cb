"""The entry point of the process that runs a function, a command or a flow file."""

import io
import sys
from pathlib import Path

import msgspec
from msgspec.structs import replace

from nbflow.in_notebook import outputs, scope
from nbflow.in_notebook.flows import commands, functions, loading, packing
from nbflow.in_notebook.flows.graph import InvalidFlow
from nbflow.in_notebook.process import task_hooks
from nbflow.in_notebook.runtime import runtime
from nbflow.model.errors import ExpectationFailed, describe, user_traceback
from nbflow.model.jobs import Job, Outcome
from nbflow.model.protocol import FlowCall, FunctionCall, SensorCall
from nbflow.model.tasks import Failure, Kind
from nbflow.model.values import decode, plain
from nbflow.project import files

_read_job = msgspec.json.Decoder(Job).decode


def main(job_file: str, outcome_file: str) -> None:
    job = _read_job(Path(job_file).read_bytes())
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace", line_buffering=True)
    sys.argv = [job.source or job.call.name]
    runtime().observe_task()
    outcome = _outcome(job)
    if not outcome.error:
        problem, warnings = task_hooks.finish_background_work()
        outcome = replace(outcome, warnings=(*outcome.warnings, *warnings))
        if problem:
            outcome = Outcome(error=Failure(problem))
    if outcome.error:
        # JSON can't hold halves of surrogate pairs.
        message = outcome.error.message.encode(errors="replace").decode()
        traceback = outcome.error.traceback.encode(errors="replace").decode()
        outcome = replace(outcome, error=replace(outcome.error, message=message, traceback=traceback))
    sys.stdout.flush()
    outcome = replace(outcome, outputs=runtime().outputs | outcome.outputs)
    files.replace(Path(outcome_file), msgspec.json.encode(outcome))
    task_hooks.exit_quickly(packing.release)


def _outcome(job: Job) -> Outcome:
    call = job.call
    try:
        if call.kind == Kind.SHELL:
            return Outcome(commands.perform(call.target, plain(job.params)))
        if isinstance(call, FunctionCall):
            function = packing.unpack(call.function.payload, lambda path: loading.load(path)[0])
        params = decode(job.params)
        scope.variables().update(params)  # where `sql` looks up ${name}
        if isinstance(call, FlowCall):
            return Outcome(loading.run_file(Path(job.source), call, params))
        returned = functions.perform(function, params, sensing=isinstance(call, SensorCall))
        return Outcome(waiting=True) if returned is None else Outcome(returned)
    except outputs.TaskExit:
        return Outcome()
    except InvalidFlow as refusal:
        return Outcome(error=Failure(str(refusal)), refused=True)
    except BaseException as error:
        if isinstance(error, SystemExit) and not error.code:
            return Outcome(warnings=("sys.exit() ended it early. To stop on purpose, call nbflow.exit().",))
        traceback = user_traceback(error)
        final = isinstance(error, ExpectationFailed)
        return Outcome(error=Failure(describe(error), traceback if 'File "' in traceback else "", final=final))


if __name__ == "__main__":
    sys.modules["__main__"] = type(sys)("__main__")  # the task's parameters go there, and must not replace these names
    main(*sys.argv[1:])
