import os
import signal
import stat
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import platformdirs
import psutil
import pytest
from click.testing import CliRunner

from nbflow import NbflowError
from nbflow.cli.servers import spark
from nbflow.model.settings import SparkSettings
from nbflow.spark_server import CLIENT_MODULES, prestart, registry
from nbflow.spark_server.archive import ClassArchive
from nbflow.spark_server.config import ServerConfig
from tests.workspace import wait_until

PRESTART = "from nbflow.spark_server import *; prestart(Path.cwd(), SparkSettings())"


pytestmark = pytest.mark.usefixtures("servers")


def await_end(pid):
    with suppress(psutil.NoSuchProcess):
        wait_until(lambda: psutil.Process(pid).status() == psutil.STATUS_ZOMBIE)


def only_server():
    with registry.running() as (server,):
        return server


def test_commands_that_start_together_share_one_server_and_leave_no_pipe_open(kernel, home):
    command = [sys.executable, "-c", PRESTART]
    starters = [subprocess.Popen(command, cwd=home, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) for _ in range(4)]
    assert [starter.communicate(timeout=60)[0] for starter in starters] == [b""] * 4
    assert kernel(NBFLOW_ANYTHING="1").server() == only_server().number("pid")


def test_the_server_is_private(kernel):
    owner, server = kernel().server(), only_server()
    java = psutil.Process(owner)
    listening = {link.laddr.ip for link in java.net_connections() if link.status == psutil.CONN_LISTEN}
    assert {address.removeprefix("::ffff:") for address in listening} == {"127.0.0.1"}
    assert stat.S_IMODE((server.state / "record").stat().st_mode) == 0o600
    assert server.record().token not in " ".join(java.cmdline())
    stranger = kernel(SPARK_REMOTE=f"sc://localhost:{server.number('port')}/;token=wrong")
    assert "Invalid authentication token" in stranger.error("nbflow.spark()")


def test_remote_points_at_any_connect_server(kernel, tmp_path):
    kernel().server()
    server = only_server()
    address = f"sc://localhost:{server.number('port')}/;token={server.record().token}"
    (tmp_path / "nbflow.toml").write_text(
        f'[spark]\nremote = "{address}"\nconf."spark.sql.session.timeZone" = "Asia/Tokyo"\n'
        'conf."spark.driver.memory" = "4g"'
    )
    ours, stock = kernel(tmp_path, JAVA_HOME="/nowhere"), kernel(tmp_path, JAVA_HOME="/nowhere")
    for notebook in (ours, stock):
        notebook.run("import pyspark; real, pyspark.__version__ = pyspark.__version__, '9.9.0'")
    both = f"The server runs Spark {ours.run('real')}, and this is pyspark 9.9.0."
    assert ours.column("select current_timezone()") == ["Asia/Tokyo"]
    assert both in ours.error("nbflow.sql('select a_newer_function()')")

    stock.run("from nbflow.compat.versions import TESTED; TESTED['pyspark'] = ((1, 0), (1, 0))")
    assert both in stock.error("nbflow.spark()")
    stock.run("pyspark.__version__ = real")
    assert stock.column("select current_timezone()") == ["Asia/Tokyo"]


def test_a_spark_home_at_another_version_names_both(tmp_path):
    for name in ("bin/spark-submit", "jars/spark-core_2.12-3.3.2.jar"):
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).touch()
    with pytest.raises(NbflowError, match=r"has Spark 3\.3\.2, and this is pyspark \d\.\d"):
        ServerConfig.of(tmp_path, SparkSettings(), os.environ | {"SPARK_HOME": str(tmp_path)})


def test_the_class_archive_fits_the_class_path_that_spark_uses(kernel, tmp_path, monkeypatch):
    command = psutil.Process(kernel().server()).cmdline()
    config, listing = ServerConfig.of(tmp_path, SparkSettings()), tmp_path / "classes"
    monkeypatch.setattr(platformdirs, "user_cache_path", lambda name: tmp_path)
    listing.write_text("java/lang/Object\norg/apache/arrow/vector/VectorSchemaRoot\ncut/off/in/mid-li")
    ClassArchive(config.java.parent.parent, config.home, listing).build()
    wait_until(lambda: list(tmp_path.glob("spark/*.jsa")), 200)
    (option,) = ClassArchive(config.java.parent.parent, config.home, listing).options()
    class_path = command[command.index("-cp") + 1]
    subprocess.run([config.java, "-Xshare:on", option, "-cp", class_path, "-version"], check=True)


def test_the_first_query_imports_nothing_beyond_the_client_modules(home):
    code = (
        f"import sys, nbflow, {', '.join(CLIENT_MODULES)}; known = set(sys.modules);"
        "nbflow.sql('select current_date()').collect(); print(*sys.modules.keys() - known)"
    )
    done = subprocess.run([sys.executable, "-c", code], cwd=home, capture_output=True, text=True, check=True)
    assert [
        name for name in done.stdout.split() if name.split(".")[0] not in sys.stdlib_module_names
    ] == [] and done.stderr == ""


def test_a_server_that_dies_is_named_and_replaced(kernel):
    notebook = kernel()
    first = notebook.server()
    notebook.run("slow = nbflow.sql(\"select java_method('java.lang.Thread', 'sleep', 100000L)\")")
    notebook.run(f"import os, threading; threading.Timer(0.5, os.kill, [{first}, 9]).start()")
    error = notebook.error("slow.collect()")
    assert error.startswith("NbflowError: The Spark server has gone: its Java process was killed by signal 9.")
    assert notebook.column("select 1") == [1] and notebook.server() != first


def test_status_shows_a_server_and_stop_ends_it_even_without_its_supervisor(kernel, home):
    java = kernel().server()
    assert f"{home}: running, in use" in CliRunner().invoke(spark, ["status"]).output
    supervisor = psutil.Process(java).ppid()
    os.kill(supervisor, signal.SIGKILL)
    # A process shows as ended before its last thread has, and only then does its lock go.
    wait_until(lambda: "No Spark server" in CliRunner().invoke(spark, ["status"]).output)
    prestart(home, SparkSettings())
    await_end(java)
    assert CliRunner().invoke(spark, ["stop"]).output == "Stopped 1 Spark server.\n"
    assert CliRunner().invoke(spark, ["status"]).output == "No Spark server is running.\n"


def test_a_server_outlasts_its_idle_time_only_while_in_use(kernel, tmp_path):
    (tmp_path / "nbflow.toml").write_text('[spark]\nidle = "100ms"\nconf."spark.app.name" = "a = \\\\b é"')
    notebook = kernel(tmp_path)
    java = notebook.server()
    time.sleep(1)
    assert notebook.run("nbflow.spark().conf.get('spark.app.name')") == "a = \\b é"
    notebook.close()
    await_end(java)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [('master = "lokal"', "Master must"), ('conf."spark.driver.memory" = "lots"', "Invalid maximum heap size")],
)
def test_a_server_that_cannot_start_says_why_in_one_line(kernel, tmp_path, settings, cause):
    (tmp_path / "nbflow.toml").write_text(f"[spark]\n{settings}")
    error = kernel(tmp_path).error("nbflow.spark()")
    assert error.startswith("NbflowError: The Spark server did not start") and cause in error and "\n" not in error


@pytest.mark.parametrize("variable", ["JAVA_HOME", "PATH"])
def test_missing_java_is_one_line_for_the_notebook_and_nothing_for_the_command(monkeypatch, tmp_path, variable):
    monkeypatch.delenv("JAVA_HOME", raising=False)
    monkeypatch.setattr(sys, "prefix", str(tmp_path))
    monkeypatch.setenv(variable, str(tmp_path))
    prestart(tmp_path, SparkSettings())
    with pytest.raises(NbflowError, match=r"\ASpark needs Java.*conda install.*\Z"):
        ServerConfig.of(tmp_path, SparkSettings())


def test_the_conda_environments_java_goes_before_the_machines(monkeypatch, tmp_path):
    java = tmp_path / "lib/jvm/bin/java"
    java.parent.mkdir(parents=True)
    java.touch(0o755)
    monkeypatch.delenv("JAVA_HOME", raising=False)
    monkeypatch.setattr(sys, "prefix", str(tmp_path))
    assert ServerConfig.of(tmp_path, SparkSettings()).java == java


def test_settings_cannot_open_the_server_to_others(tmp_path):
    with pytest.raises(NbflowError, match="private"):
        ServerConfig.of(tmp_path, SparkSettings(conf={"spark.connect.grpc.binding.address": "0.0.0.0"}))


def test_a_rebuilt_jar_takes_a_new_server(tmp_path):
    jar = Path(tmp_path, "mine.jar")
    jar.touch()
    config = ServerConfig.of(tmp_path, SparkSettings(conf={"spark.jars": "other.jar,mine.jar"}))
    before = config.key()
    os.utime(jar, (0, 0))
    assert config.key() != before


def test_a_master_at_another_version_fails_the_start_at_once(kernel, tmp_path):
    """The script stands in for Spark 4.3, with what that logs against a 3.5 master."""
    logged = "java.io.InvalidClassException: org.apache.spark.rpc.netty.RpcEndpointVerifier; local class incompatible"
    for folder in ("spark/bin", "spark/jars"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "spark/bin/spark-submit").write_text(f"#!/bin/sh\necho '{logged}'\nexec sleep 600")
    (tmp_path / "spark/bin/spark-submit").chmod(0o755)
    (tmp_path / "nbflow.toml").write_text('[spark]\nmaster = "spark://127.0.0.1:1"')
    error = kernel(tmp_path, SPARK_HOME=str(tmp_path / "spark")).error("nbflow.spark()")
    assert "its master runs another version of Spark" in error and "the version of this pyspark, 4." in error
