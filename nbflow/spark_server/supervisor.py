"""The small process that runs one server's Java and ends it once nobody needs it."""

import itertools
import os
import re
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

from nbflow.spark_server.archive import ClassArchive
from nbflow.spark_server.server import OTHER_MASTER, Mark, ServerInfo, SparkServer, end

_MAIN = "org.apache.spark.sql.connect.service.SparkConnectServer"
_READY = re.compile(rb"Spark Connect server started at: .*:(\d+)")
_QUIET = 5  # seconds without a user before the archive is built
_MOST_DAEMONS = 32  # Spark keeps a Python process for each session that ran a UDF, until it ends itself
# The optimising compiler would take a third of the start-up's CPU time for code that soon stops running.
# Higher thresholds keep it for the loops of real queries, which turning it off slows by a factor of two or more.
_COMPILER = [
    "-XX:Tier4InvocationThreshold=100000",
    "-XX:Tier4MinInvocationThreshold=20000",
    "-XX:Tier4CompileThreshold=200000",
    "-XX:Tier4BackEdgeThreshold=400000",
]


def supervise(server: SparkServer, alive: int) -> None:
    record = server.record()
    archive = ClassArchive(Path(os.environ["JAVA_HOME"]), Path(os.environ["SPARK_HOME"]), server.state / "classes")
    java = _launch(server, record, archive.options())
    server.write("pid", str(java.pid).encode())
    signal.signal(signal.SIGTERM, lambda *_: java.terminate())
    reader = threading.Thread(target=_read, args=(java, server), daemon=True)
    reader.start()
    for tick in itertools.count(1):
        if not reader.is_alive() or java.poll() is not None:
            break
        if tick % 10 == 0 and _children(java.pid) > _MOST_DAEMONS:
            server.mark(Mark.SPENT)
        if _finished(server, record):
            end(java.pid)
        with suppress(FileNotFoundError):
            if time.time() - server.last_used() > _QUIET:
                archive.build()
        reader.join(0.5)
    status = java.wait()
    reader.join(1)
    archive.build()
    if status in (128 + signal.SIGTERM, -signal.SIGTERM):
        how = "was stopped"
    else:
        how = f"was killed by signal {-status}" if status < 0 else f"ended with status {status}"
    print(f"its Java process {how}", flush=True)
    os.close(alive)
    with suppress(FileNotFoundError), server.exclusively():
        if not server.held("users"):
            server.discard()


def _launch(server: SparkServer, record: ServerInfo, options: list[str]) -> subprocess.Popen[bytes]:
    logging = f"-Dlog4j2.configurationFile={Path(__file__).with_name('log4j2.properties').as_uri()}"
    quoted = ['"' + re.sub(r'(["\\])', r"\\\1", option) + '"' for option in [*_COMPILER, *options, logging]]
    submit = Path(os.environ["SPARK_HOME"], "bin/spark-submit")
    conf = ["--properties-file", str(server.state / "conf"), "--load-spark-defaults"]
    return subprocess.Popen(
        [submit, "--class", _MAIN, *conf, "spark-internal"],
        env={
            **os.environ,
            "NBFLOW_SPARK_FOLDER": record.folder,
            "PYTHONPATH": os.pathsep.join(filter(None, [record.folder, os.environ.get("PYTHONPATH")])),
            "SPARK_CONNECT_AUTHENTICATE_TOKEN": record.token,
            "SPARK_SUBMIT_OPTS": " ".join([*quoted, os.environ.get("SPARK_SUBMIT_OPTS", "")]),
        },
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )


def _read(java: subprocess.Popen[bytes], server: SparkServer) -> None:
    """Logs Java's output and notes its port. Java picks the port itself, so that nobody can take it first."""
    for line in java.stdout or ():
        if OTHER_MASTER.encode() in line:
            java.terminate()  # or it would go on trying for a minute
        # Java would block if a full disk ended this loop.
        with suppress(OSError):
            os.write(sys.stdout.fileno(), line)
            if (ready := _READY.search(line)) and server.number("port") is None:
                server.hold("users").close()
                server.write("port", ready[1])


def _children(pid: int) -> int:
    import psutil

    return len(psutil.Process(pid).children())


def _finished(server: SparkServer, record: ServerInfo) -> bool:
    """Whether to end the server now. If so, it is marked so that nobody joins it any more."""
    try:
        with server.exclusively():
            if server.held("users"):
                server.hold("users").close()
                return False
            idled = server.number("port") is not None and time.time() - server.last_used() > record.idle
            if (idled and not server.is_reserved()) or not Path(record.folder).is_dir():
                server.mark(Mark.SPENT)
            return server.has(Mark.SPENT) or not server.state.exists()
    except FileNotFoundError:
        return True


if __name__ == "__main__":
    supervise(SparkServer(Path(sys.argv[1])), int(sys.argv[2]))
