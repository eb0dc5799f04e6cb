"""What is known of libraries that a loop's body may reach. Whatever is not listed here is unknown."""

import os
import sys
import traceback
from enum import Enum, auto
from functools import lru_cache
from types import ModuleType

import nbflow


class Verdict(Enum):
    SAFE = auto()  # keeps nothing between calls; its files and HTTP requests can be observed
    STATE = auto()  # keeps state, but only in memory
    UNKNOWN = auto()


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


_SAFE = _names("""
    abc argparse array ast base64 binascii bisect builtins bz2 calendar cmath codecs collections configparser
    contextlib copy copyreg csv dataclasses datetime decimal difflib email enum errno fnmatch fractions functools
    genericpath glob gzip hashlib heapq hmac html io ipaddress itertools json keyword logging lzma math mimetypes
    numbers operator pathlib pickle posixpath pprint queue re reprlib secrets shlex shutil stat statistics string struct
    tarfile tempfile textwrap time tomllib traceback types typing unicodedata uuid warnings xml zipfile zlib zoneinfo
    blake2 elementtree md5 sha1 sha2 sha256 sre strptime
    os.path urllib.parse urllib.error urllib.request http.cookies IPython.display IPython.core.display
    IPython.core.display_functions
    attr attrs backoff bs4 dateutil jinja2 jmespath loguru msgspec nbflow numpy orjson pandas pandera pendulum pydantic
    pydantic_core pytz requests rich stamina structlog tenacity tqdm typing_extensions ujson urllib3 xmltodict yaml
    pyarrow.lib pyarrow.compute pyarrow.types
""")
_SAFE_MEMBERS = {
    "os": _names("""
        DirEntry PathLike cpu_count environ error fspath fsync getcwd getenv getpid kill linesep listdir makedirs mkdir
        name path remove rename replace rmdir scandir sep stat unlink urandom walk _exit
    """),
    "sys": _names("exc_info exit maxsize platform stderr stdout version version_info"),
    "threading": _names("BoundedSemaphore Lock RLock Semaphore current_thread get_ident"),
    "thread": _names("allocate_lock get_ident lock RLock"),
}
_STATEFUL = _names("random numpy.random")
_UNKNOWN_MEMBERS = _names("""
    builtins.__import__ builtins.eval builtins.exec builtins.globals builtins.input logging.handlers
    nbflow.spark nbflow.sql pyarrow.lib.OSFile pyarrow.lib.create_memory_map pyarrow.lib.memory_map
    pyarrow.lib.output_stream numpy.memmap
""")

UNKNOWN_METHODS = _names("partition_cols plot read_sql read_sql_query read_sql_table to_clipboard to_gbq to_hdf to_sql")
"""Names by which pandas reaches outside in ways that can't be observed."""

UNSEEN_READS = _names("read_parquet read_feather read_orc")
"""Names by which pandas may read files without Python's knowledge."""

NATIVE = _names("""
    PIL argon2_cffi_bindings bottleneck brotli brotlicffi cffi_backend chardet charset_normalizer contourpy
    cryptography cython dateutil debugpy fontTools greenlet jiter kiwisolver llvmlite lz4 markupsafe matplotlib
    msgpack msgspec numba numexpr numpy orjson pandas pendulum psutil pydantic_core rapidfuzz regex rpds scipy shapely
    simplejson sklearn sqlalchemy statsmodels tornado ujson wrapt xxhash yaml zmq zstandard
""")
"""Libraries with native code that opens files and connections only through Python."""

DATA_CLIENTS = _names("MySQLdb pg8000 psycopg psycopg2 psycopg_binary psycopg_c py4j pymysql pyspark")
"""Spark and databases' drivers. They read unseen, but only what a task can name in `inputs=`."""

SPARK_TRANSPORT = _names("google.protobuf google.rpc google._upb grpc grpc_status")

VALUES = _names("""
    argparse array builtins collections configparser dataclasses datetime dateutil decimal enum fractions functools
    ipaddress nbflow numpy operator pandas._libs pathlib pendulum pyarrow.lib pytz re string time types urllib.parse
    uuid zoneinfo
    pandas.CategoricalDtype pandas.DateOffset pandas.Interval pandas.Period pandas.Timedelta pandas.Timestamp
    pandas.api.typing.NAType pandas.api.typing.NaTType pandas.tseries
""")
"""Libraries whose objects are plain data, which pickling describes in full."""

INERT = _names("""
    abc annotated_types backoff jinja2 jmespath logging loguru pandera pydantic pydantic_core stamina structlog tenacity
    thread threading.BoundedSemaphore threading.Semaphore tqdm typing typing_extensions
    rich.console rich.logging rich.progress rich.status
""")
"""Libraries and classes whose objects hold nothing that a result depends on."""

_LIBRARY_FOLDERS = (nbflow.__path__[0] + os.sep, os.__file__.removesuffix("os.py"), "<frozen")


def called_from(packages: frozenset[str]) -> bool:
    """Whether one of these packages has a function on the stack."""
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(sys._getframe()))
    return any(listed(module, packages) for module in modules)


def listed(name: str, names: frozenset[str]) -> bool:
    """Whether the dotted name, or a package above it, is among the names. `_json` counts as `json`."""
    parts = name.lstrip("_").split(".")
    return any(".".join(parts[:length]) in names for length in range(1, len(parts) + 1))


@lru_cache(maxsize=4096)
def verdict(name: str) -> Verdict:
    """Judge a library's module, or a member of one, by its dotted name."""
    module, _, member = name.lstrip("_").partition(".")
    if members := _SAFE_MEMBERS.get("os" if module == "posix" else module):
        return Verdict.SAFE if member.partition(".")[0] in members else Verdict.UNKNOWN
    if listed(name, _UNKNOWN_MEMBERS) or (module == "nbflow" and name.endswith((".spark", ".sql"))):
        return Verdict.UNKNOWN
    if listed(name, _STATEFUL):
        return Verdict.STATE
    return Verdict.SAFE if listed(name, _SAFE) else Verdict.UNKNOWN


def is_users_file(filename: str) -> bool:
    return not (filename.startswith(_LIBRARY_FOLDERS) or "-packages" + os.sep in filename)


def is_users_module(module: ModuleType | None) -> bool:
    """One with no file is the user's if nothing imported it, as with a notebook's `__main__`."""
    if module is None:
        return False
    attributes = vars(module)
    file = attributes.get("__file__") or next(iter(attributes.get("__path__", ())), None)
    return is_users_file(file) if file else module.__name__ in ("__main__", "__flow__")


def is_users_class(kind: type) -> bool:
    return is_users_module(sys.modules.get(kind.__module__))
