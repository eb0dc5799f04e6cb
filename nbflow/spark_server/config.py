"""All the settings that affect a Spark server's results. Notebooks share a server only if theirs are equal."""

import hashlib
import importlib.util
import os
import re
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path

import msgspec

from nbflow.compat.versions import installed, minor
from nbflow.model.errors import NbflowError
from nbflow.model.settings import SparkSettings
from nbflow.model.times import seconds

# Set by shells, terminals, service managers, kernels and test runners. A server never sees these, so that they
# can differ between its users. A UDF or a connector may read any other variable, so all others count.
VOLATILE = re.compile(
    r"_|(OLD)?PWD|SHLVL|COLUMNS|LINES|(COLOR)?TERM(_.*)?|(NO|FORCE)_COLOR|CLICOLOR.*|(GIT_)?PAGER|WINDOWID|TMUX.*|STY"
    r"|SSH_(CLIENT|CONNECTION|TTY)|XDG_SESSION_.*|INVOCATION_ID|JOURNAL_STREAM|SYSTEMD_EXEC_PID|MPLBACKEND"
    r"|(NBFLOW|JPY|PYDEVD|PYTEST|KMP)_.*|SPARK_CONNECT_(MODE_ENABLED|AUTHENTICATE_TOKEN)"
)
_DEFAULTS = {"spark.app.name": "nbflow", "spark.ui.enabled": "false"}
_CONNECT_DEFAULTS = {
    "spark.sql.connect.serverStacktrace.enabled": "false",
    # A notebook left open in Jupyter keeps its session.
    "spark.connect.session.manager.defaultSessionTimeout": "30d",
}
_FIXED = {"spark.connect.grpc.binding.address": "127.0.0.1", "spark.connect.grpc.binding.port": "0"}
_GET_JAVA = "Install Java 17 or later (`conda install -c conda-forge openjdk=17`, `apt install default-jre-headless`)"


class ServerConfig(msgspec.Struct, frozen=True):
    folder: Path
    java: Path
    home: Path
    conf: dict[str, str]
    variables: dict[str, str]
    idle: float

    @classmethod
    def of(
        cls,
        folder: Path,
        settings: SparkSettings,
        environment: Mapping[str, str] = os.environ,
        *,
        for_connect: bool = True,
    ) -> "ServerConfig":
        """Without `for_connect`, it is the config of a classic session in the notebook's process."""
        conf = {"spark.master": settings.master} | spelled(settings)
        if reserved := conf.keys() & {*_FIXED, "spark.connect.authenticate.token", "spark.remote"}:
            raise NbflowError(
                f"spark.conf can't set {min(reserved)}: nbflow's server is private to you and this machine."
                " To use another server, set spark.remote."
            )
        variables = {name: value for name, value in environment.items() if not VOLATILE.fullmatch(name)}
        if conf["spark.master"].startswith("local"):
            # Spark's own ports need the same care as Connect's. A cluster has its own rules for them.
            conf.setdefault("spark.authenticate", "true")
            variables.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
            has_other_python = "PYSPARK_PYTHON" in variables or "spark.pyspark.python" in conf  # which may lack nbflow
            if for_connect and not has_other_python:
                conf.setdefault("spark.python.daemon.module", "nbflow.spark_server.workers")
        if re.search(r"[^\w/.-]", str(folder.resolve())):
            # Left to itself, Spark puts tables in a new folder beside this one, with the name URL-encoded.
            conf.setdefault("spark.sql.warehouse.dir", str(folder.resolve() / "spark-warehouse"))
        return cls(
            folder.resolve(),
            _find_java(environment),
            _find_spark(environment),
            _DEFAULTS | (_CONNECT_DEFAULTS | conf | _FIXED if for_connect else conf),
            variables,
            seconds(settings.idle),
        )

    def conf_folder(self) -> Path:
        return Path(self.variables.get("SPARK_CONF_DIR", self.home / "conf"))

    def key(self) -> str:
        named = (self.folder / part for value in self.conf.values() for part in re.split("[,:]", value))
        read_at_start = [self.java, self.home / "jars", Path("/etc/localtime"), *sorted(self.conf_folder().glob("*"))]
        read_at_start += filter(os.path.isfile, named)
        facts = (
            # A folder that was deleted and made again is not the one that the server stands in.
            (str(self.folder), self.folder.stat().st_ino),
            (sys.prefix, self.idle, sorted(self.conf.items()), sorted(self.variables.items())),
            [(str(path.resolve()), path.stat().st_mtime_ns) for path in read_at_start if path.exists()],
        )
        return hashlib.sha256(ascii(facts).encode()).hexdigest()[:16]

    def environment(self) -> dict[str, str]:
        found = {"JAVA_HOME": str(self.java.parent.parent), "SPARK_HOME": str(self.home)}
        return {"PYSPARK_PYTHON": sys.executable} | self.variables | found


def spelled(settings: SparkSettings) -> dict[str, str]:
    """Returns `spark.conf` with its values as Spark writes them."""
    return {
        name: str(value).lower() if isinstance(value, bool) else str(value) for name, value in settings.conf.items()
    }


def properties(conf: Mapping[str, str]) -> bytes:
    """Returns `conf` as a Java properties file."""

    def escape(text: str) -> str:
        return re.sub(r"[\\\s=:#!]", lambda match: f"\\u{ord(match[0]):04x}", text)

    return "".join(f"{escape(name)}={escape(value)}\n" for name, value in conf.items()).encode()


def master_hint(master: str) -> str:
    """Returns what to check when Spark can't start on a standalone master, which doesn't tell a driver its version."""
    if not master.startswith("spark://"):
        return ""
    return (
        f" Check that the master at {master} is up, and that its web page shows the version of this pyspark,"
        f" {_pyspark_version()}. Otherwise install the master's version of pyspark."
    )


def _pyspark_version() -> str:
    return ".".join(map(str, installed("pyspark"))) or "which `pyspark --version` prints"


def _find_java(environment: Mapping[str, str]) -> Path:
    if home := environment.get("JAVA_HOME"):
        if found := shutil.which("java", path=Path(home, "bin")):
            return Path(found).absolute()
        raise NbflowError(f"Spark needs Java, but JAVA_HOME ({home}) has no bin/java. {_GET_JAVA}, or mend JAVA_HOME.")
    for folders in (Path(sys.prefix, "lib/jvm/bin"), Path(sys.prefix, "bin"), environment.get("PATH")):
        if found := shutil.which("java", path=folders):
            return Path(found).resolve()
    raise NbflowError(f"Spark needs Java, and none was found. {_GET_JAVA}, or set JAVA_HOME.")


def _find_spark(environment: Mapping[str, str]) -> Path:
    package = importlib.util.find_spec("pyspark")
    home = Path(environment.get("SPARK_HOME") or Path((package and package.origin) or "").parent).absolute()
    if not (home / "bin/spark-submit").is_file():
        raise NbflowError(f"There is no Spark in {home}. Install pyspark, and unset or mend SPARK_HOME.")
    for jar in home.glob("jars/spark-core_*.jar"):
        version = jar.stem.split("-", 2)[-1]
        if environment.get("SPARK_HOME") and installed("pyspark") not in ((), minor(version)):
            raise NbflowError(
                f"SPARK_HOME ({home}) has Spark {version}, and this is pyspark {_pyspark_version()}."
                " Unset SPARK_HOME to use pyspark's own Spark, or install that version of pyspark."
            )
    return home
