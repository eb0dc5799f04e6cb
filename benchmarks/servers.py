"""Database servers of our own on loopback, for the benchmarks and the tests."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

PASSWORD = "s3cr@t-word"


@contextmanager
def postgres(*settings):
    """Yields the server's URL, without a database. Each setting is a `name=value`."""
    initdb = max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None) or shutil.which("initdb")
    assert initdb, "This needs the Postgres server: install the postgresql package."
    with _home() as (folder, user), reserved_port() as port:

        def run(program, *arguments):
            command = [Path(initdb).with_name(program), "-D", "data", *arguments]
            subprocess.run(command, cwd=folder, user=user, check=True, stdout=subprocess.DEVNULL)

        Path(folder, "password").write_text(PASSWORD)
        run("initdb", "-U", "saver", "--pwfile=password", "--auth=password", "--no-sync", "--no-locale", "-E", "UTF8")
        options = "".join(f" -c {setting}" for setting in settings)
        run("pg_ctl", "start", "-l", "log", "-o", f"-h 127.0.0.1 -p {port} -k ''{options}")
        try:
            yield f"postgresql://saver:{quote(PASSWORD)}@127.0.0.1:{port}"
        finally:
            run("pg_ctl", "stop", "-m", "immediate")


@contextmanager
def mariadb(*settings):
    """Yields the server's URL, without a database. Each setting is a `name=value`."""
    daemon = shutil.which("mariadbd", path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")
    assert daemon, "This needs the MariaDB server: install the mariadb-server package."
    with _home() as (folder, user), reserved_port() as port:
        common = ["--no-defaults", f"--datadir={folder}/data"]
        quiet = {"cwd": folder, "user": user, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        subprocess.run(["mariadb-install-db", *common, "--skip-test-db"], check=True, **quiet)
        login = f"create user saver identified by '{PASSWORD}';\ngrant all on *.* to saver with grant option;\n"
        Path(folder, "login.sql").write_text(login)
        options = [
            *("bind-address=127.0.0.1", f"port={port}", f"socket={folder}/socket", f"init-file={folder}/login.sql"),
            *("skip-name-resolve", "character-set-server=utf8mb4", f"log-error={folder}/log", *settings),
        ]
        with subprocess.Popen([daemon, *common, *(f"--{option}" for option in options)], **quiet) as server:
            try:
                while not Path(folder, "socket").exists():
                    assert server.poll() is None, Path(folder, "log").read_text()
                    time.sleep(0.05)
                yield f"mysql://saver:{quote(PASSWORD)}@127.0.0.1:{port}"
            finally:
                server.kill()


@contextmanager
def _home():
    """A folder for a server, and the user to run it as: the servers refuse to run as root."""
    with tempfile.TemporaryDirectory() as folder:
        user = "nobody" if os.geteuid() == 0 else None
        if user:
            shutil.chown(folder, user)
        yield folder, user


@contextmanager
def reserved_port():
    """A port that the system gives to nobody else, for a server that has to be told its port.

    It is bound but not listening, so a server that sets SO_REUSEADDR, as most do, can listen on it.
    """
    with socket.socket() as reservation:
        reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reservation.bind(("", 0))
        yield reservation.getsockname()[1]
