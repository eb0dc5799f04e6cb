"""The value codec. Keys, the store, the protocol, parameters and outputs all use this one form.

The form is strict JSON. What JSON can't say exactly becomes a one-key object, like `{"$date": "2024-01-31"}`.
"""

import math
import pkgutil
import sys
from base64 import b64decode, b64encode
from collections import Counter, OrderedDict, defaultdict, deque, namedtuple
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from importlib import import_module
from io import BytesIO
from pathlib import Path, PurePath
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

import msgspec

from nbflow.model.errors import NbflowError
from nbflow.model.tasks import Values

DEEPEST = 100
LARGEST = 256 << 20
BINARY = ("$bytes", "$array", "$frame", "$series", "$table")
"""Tags whose content is base64."""
_MOST_BITS = 14_000  # Python won't print an integer of over 4,300 digits
_OBJECT_COLUMNS = "nbflow.object_columns"


class Unstorable(NbflowError):
    pass


class Typed(str):
    """Text that someone typed. Its meaning waits for the parameter's declared type."""


class PlainDict(dict[str, Any]):
    """The base of nbflow's dicts that differ from a plain one only in their errors, and so are stored as one."""


def encode(value: Any, depth: int = 0) -> Any:
    """Returns the value's stored form. A subclass, such as a `Counter`, is stored as its base class."""
    kind = type(value)
    if value is None or kind is int or kind is bool or (kind is str and value.isascii()):
        return value
    if depth > DEEPEST:
        raise Unstorable(f"it is nested more than {DEEPEST} deep, or contains itself")
    if kind.__module__.startswith(("numpy", "pandas", "pyarrow")):
        return _encode_array(value, depth + 1)
    depth += 1
    match value:
        case Typed():
            return {"$typed": str(value)}
        case str():
            try:
                return value.encode().decode()
            except UnicodeEncodeError:
                raise Unstorable("its text is not valid Unicode") from None
        case int():
            return int(value)
        case float():
            return float(value) if math.isfinite(value) else {"$float": str(Decimal(value))}
        case list():
            return [encode(inner, depth) for inner in value]
        case Mapping() if all(isinstance(key, str) and not key.startswith("$") for key in value):
            return {encode(str.__str__(key)): encode(inner, depth) for key, inner in value.items()}
        case Mapping():
            return {"$dict": [[encode(key, depth), encode(inner, depth)] for key, inner in value.items()]}
        case tuple() if names := getattr(value, "__fields__", None) or getattr(value, "_fields", None):
            pairs = [[name, encode(inner, depth)] for name, inner in zip(names, value, strict=True)]
            return {"$row" if hasattr(value, "__fields__") else "$record": pairs}
        case tuple():
            return {"$tuple": [encode(inner, depth) for inner in value]}
        case set() | frozenset():
            members = sorted((encode(inner, depth) for inner in value), key=repr)
            return {"$set" if isinstance(value, set) else "$frozenset": members}
        case datetime():
            return {"$datetime": value.isoformat() + _zone(value)}
        case date() | time():
            return {"$date" if isinstance(value, date) else "$time": value.isoformat()}
        case timedelta():
            return {"$timedelta": [value.days, value.seconds, value.microseconds]}
        case Decimal():
            return {"$decimal": str(value)}
        case UUID():
            return {"$uuid": str(value)}
        case PurePath():
            return {"$path": str(value)}
        case bytes() | bytearray():
            return {"$bytes": b64encode(value).decode()}
    name = f"{kind.__module__}.{kind.__qualname__}".removeprefix("builtins.")
    raise Unstorable(f"{name} is not a storable type")


def encode_exactly(value: Any, depth: int = 0) -> Any:
    """Encode a value so that `decode` gives an equal one, of the same types at every depth, or raise `Unstorable`.

    Where `encode` stores a `Counter`, an enum or a named tuple as the nearest plain value, this names its class.
    So decode it in a process that has the class: elsewhere `decode` raises `Unstorable`.
    """
    kind = type(value)
    if value is None or kind is bool or (kind is str and value.isascii()):
        return value
    if kind is int and value.bit_length() < _MOST_BITS:
        return value
    if kind is str or kind is float or kind is date or kind is Decimal or kind is bytes:
        return encode(value)
    if depth > DEEPEST:
        raise Unstorable(f"it is nested more than {DEEPEST} deep, or contains itself")
    depth += 1
    if kind is dict or isinstance(value, PlainDict):
        if all(type(key) is str and key.isascii() and not key.startswith("$") for key in value):
            return {key: encode_exactly(inner, depth) for key, inner in value.items()}
        pairs = [[encode_exactly(key, depth), encode_exactly(inner, depth)] for key, inner in value.items()]
        has_plain_keys = all(type(key) is str and not key.startswith("$") for key, _ in pairs)
        return dict(pairs) if has_plain_keys else {"$dict": pairs}
    if kind is list:
        return [encode_exactly(inner, depth) for inner in value]
    if kind is tuple:
        return {"$tuple": [encode_exactly(inner, depth) for inner in value]}
    if kind is set or kind is frozenset:
        return {f"${kind.__name__}": sorted((encode_exactly(inner, depth) for inner in value), key=repr)}
    if kind.__name__ == "Row" and kind.__module__.startswith("pyspark") and hasattr(value, "__fields__"):
        if len(set(value.__fields__)) == len(value):
            pairs = [[name, inner] for name, inner in zip(value.__fields__, value, strict=True)]
            return {"$row": encode_exactly(pairs, depth)}
    elif arguments := _constructor_arguments(value):
        name = _class_name(kind)
        if kind is defaultdict:
            return {"$defaultdict": [_class_name(value.default_factory), encode_exactly(dict(value), depth)]}
        return {"$instance": [name, encode_exactly(arguments, depth)]}
    if kind is not int:
        encoded = encode(value, depth)
        if _same(decode(encoded), value, depth):
            return encoded
    raise Unstorable(f"this {kind.__qualname__} would come back changed")


def _constructor_arguments(value: Any) -> list[Any] | None:
    """The arguments that rebuild the value from its class, or None if they are not known."""
    kind = type(value)
    if isinstance(value, Enum):
        return [value.value]
    if getattr(value, "__dict__", None):
        return None
    if kind in (Counter, OrderedDict, defaultdict):
        return [dict(value)]
    if kind is deque:
        return [list(value), value.maxlen]
    if kind is bytearray:
        return [bytes(value)]
    if kind is range:
        return [value.start, value.stop, value.step]
    if kind is complex:
        return [value.real, value.imag]
    if kind.__bases__ == (tuple,) and hasattr(kind, "_make"):  # a named tuple, with no constructor of the user's
        return list(value)
    return None


def _class_name(kind: Any) -> str:
    """The name that `_named_class` finds the class by."""
    if not isinstance(kind, type):
        raise Unstorable(f"{kind!r} is not a class")
    name = f"{kind.__module__}:{kind.__qualname__}"
    if _named_class(name) is not kind:
        raise Unstorable(f"{name} now names another class")
    return name


def _named_class(name: str) -> Any:
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError):
        raise Unstorable(f"the class {name} can't be found") from None


def _instance(name: str, arguments: list[Any]) -> Any:
    kind = _named_class(name)
    # A stored value must not be able to call whatever it names.
    known = kind in (Counter, OrderedDict, deque, bytearray, range, complex)
    if known or (isinstance(kind, type) and issubclass(kind, Enum | tuple)):
        with suppress(TypeError, ValueError):
            return kind(*arguments)
    raise Unstorable(f"the class {name} has changed")


def _same(decoded: Any, value: Any, depth: int) -> bool:
    """Whether a value that holds no Python container came back from the codec unchanged."""
    if type(decoded) is not type(value):
        return False
    match type(value).__name__:
        case "DataFrame" | "Series":
            return _same_frame(decoded, value, depth)
        case "Table":
            return bool(decoded.equals(value))
        case "ndarray" if value.dtype.hasobject:
            return decoded.shape == value.shape and _same_cells(decoded.flat, value.flat, depth)
        case "ndarray":
            return bool(decoded.dtype == value.dtype)
        case "Timestamp" | "Timedelta" if decoded.unit != value.unit:
            return False
    return repr(decoded) == repr(value)  # unlike ==, this shows a time's zone, and holds for NaN


def _same_cells(decoded: Any, cells: Any, depth: int) -> bool:
    return bool(encode_exactly(list(decoded), depth) == encode_exactly(list(cells), depth))


def _same_frame(decoded: Any, value: Any, depth: int) -> bool:
    testing = import_module("pandas.testing")
    assert_equal = testing.assert_frame_equal if value.ndim == 2 else testing.assert_series_equal
    try:
        assert_equal(decoded, value, check_exact=True)
    except AssertionError:
        return False
    # pandas takes 1, 1.0 and True for equal, and None and NaN too.
    pairs = [*zip(decoded.axes, value.axes, strict=True)]
    if value.ndim == 2:
        pairs += [(decoded.iloc[:, position], value.iloc[:, position]) for position in range(value.shape[1])]
    else:
        pairs.append((decoded, value))
    return decoded.attrs == value.attrs and all(
        _same_cells(ours, theirs, depth) for ours, theirs in pairs if theirs.dtype == object
    )


def encode_all(values: Mapping[str, Any], role: str) -> Values:
    """Encode outputs or parameters; an error names the one at fault."""
    encoded = {}
    for name, value in values.items():
        try:
            encoded[name] = encode(value)
            if len(msgspec.json.encode(encoded[name])) > LARGEST:
                raise Unstorable(f"it is over {LARGEST >> 20} MB. Save it to a file, and pass the path")
        except (Unstorable, ValueError) as error:  # the latter: over 4,300 digits
            raise Unstorable(f"The {role} {name!r} can't be stored: {error}.") from None
    return encoded


def tag(encoded: Any) -> str | None:
    """Returns the key of an object like `{"$date": ...}`, and None for ordinary JSON."""
    if type(encoded) is dict and len(encoded) == 1 and (key := next(iter(encoded)))[:1] == "$":
        return str(key)
    return None


def decode(encoded: Any) -> Any:
    if not isinstance(encoded, dict):
        return [decode(inner) for inner in encoded] if isinstance(encoded, list) else encoded
    if name := tag(encoded):
        return _DECODERS[name](decode(encoded[name]))
    return {key: decode(inner) for key, inner in encoded.items()}


def read_spilled(path: Path) -> Any:
    """Reads the encoded value in a `$file`. It is here because an output notebook's parameters call `decode`."""
    content = path.read_bytes()
    return {"$frame": b64encode(content).decode()} if path.suffix == ".parquet" else msgspec.json.decode(content)


def plain(encoded: Any) -> Any:
    """The nearest ordinary JSON, for people and other programs: a date is its text, a tuple a list."""
    if isinstance(encoded, list):
        return [plain(inner) for inner in encoded]
    if not isinstance(encoded, dict):
        return encoded
    if not (name := tag(encoded)):
        return {key: plain(inner) for key, inner in encoded.items()}
    content = encoded[name]
    match name:
        case "$dict" | "$row" | "$record":
            return {str(plain(key)): plain(inner) for key, inner in content}
        case "$datetime" | "$timestamp":
            return str(content).partition("[")[0]
        case "$timedelta":
            return str(decode(encoded))
        case "$numpy" | "$defaultdict":
            return plain(content[1])
        case "$instance":
            arguments = content[1]
            return plain(arguments[0] if len(arguments) == 1 else arguments)
        case "$array":
            return plain(encode(decode(encoded).tolist()))
        case "$frame" | "$series" | "$table":
            return f"<{name[1:]}, {len(str(content)) * 3 // 4:,} bytes of Parquet>"
        case "$file":
            return {"file": content}
    return plain(content)


def brief(encoded: Any, width: int = 60) -> str:
    """Returns the value as one short line of text."""
    if type(encoded) is int:
        return str(encoded)[:width]
    value = plain(encoded)
    text = value if isinstance(value, str) else msgspec.json.format(msgspec.json.encode(value), indent=0).decode()
    text = " ".join(text[: width * 2].split())
    return text if len(text) <= width else text[: width - 1] + "…"


def source(encoded: Any) -> str:
    """A Python expression for the value. It binds no names, so it can't shadow the notebook's imports."""
    name = tag(encoded)
    if isinstance(encoded, list):
        return f"[{', '.join(map(source, encoded))}]"
    if not isinstance(encoded, dict):
        return repr(encoded)
    if name is None or name == "$dict":
        pairs = encoded[name] if name else encoded.items()
        return "{" + ", ".join(f"{source(key)}: {source(inner)}" for key, inner in pairs) + "}"
    match name:
        case "$tuple":
            return f"tuple({source(encoded[name])})"
        case "$float":
            return f"float({encoded[name]!r})"
        case "$date":
            return f"__import__('datetime').date.fromisoformat({encoded[name]!r})"
        case "$decimal":
            return f"__import__('decimal').Decimal({encoded[name]!r})"
    return f"__import__('importlib').import_module('nbflow.model.values').decode({encoded!r})"


def _zone(moment: datetime) -> str:
    return f"[{moment.tzinfo.key}]" if isinstance(moment.tzinfo, ZoneInfo) and moment.tzinfo.key else ""


def _moment(text: str, parse: Callable[[str], Any]) -> Any:
    moment, _, zone = text.partition("[")
    return parse(moment).astimezone(ZoneInfo(zone[:-1])) if zone else parse(moment)


def _encode_array(value: Any, depth: int) -> Any:
    """Encodes a NumPy, pandas or Arrow value. Its library is loaded already, or the value would not exist."""
    numpy = import_module("numpy")
    pandas = import_module("pandas") if "pandas" in sys.modules else None  # waits if another thread is importing it
    kind = type(value).__name__
    try:
        if isinstance(value, numpy.generic):
            # A datetime64 is kept as its text and a timedelta64 as its count, since Python's types would round them.
            item = value.astype({"M": str, "m": int}.get(value.dtype.kind, value.dtype)).item()
            return {"$numpy": [value.dtype.str, encode(item, depth)]}
        if isinstance(value, numpy.ndarray) and value.dtype.hasobject:
            return {"$objects": encode(value.tolist(), depth)}
        if isinstance(value, numpy.ndarray):
            return {"$array": _as_base64(lambda file: numpy.save(file, value, allow_pickle=False))}
        if pandas and (value is pandas.NaT or value is pandas.NA):
            return {"$missing": "NaT" if value is pandas.NaT else "NA"}
        if pandas and isinstance(value, pandas.Timestamp):
            return {"$timestamp": value.isoformat() + _zone(value)}
        if pandas and isinstance(value, pandas.Timedelta):
            return encode(value.to_pytimedelta())
        if kind == "DataFrame":
            return {"$frame": _encode_frame(value, depth)}
        if kind == "Series":
            frame = value.to_frame(value.name if value.name is not None else "")
            return {"$series": _encode_frame(frame, depth)}
        if kind == "Table":
            parquet = import_module("pyarrow.parquet")
            return {"$table": _as_base64(lambda file: parquet.write_table(value, file, compression="none"))}
    except (ValueError, TypeError, NotImplementedError, OverflowError) as error:
        raise Unstorable(f"this {kind} can't be written: {error}") from None
    raise Unstorable(f"{type(value).__module__}.{kind} is not a storable type")


def _encode_frame(frame: Any, depth: int) -> str:
    """The frame as Parquet: uncompressed, so that masking can see a secret inside.

    Parquet gives a column one type, which changes Python objects: integers beside None become floats, and dicts get
    each other's keys. So such a column's cells are also kept, encoded, in the file's metadata.
    """
    columns: list[tuple[int, Any]] = []
    for position, dtype in enumerate(frame.dtypes):
        if dtype == "object":
            cells = frame.iloc[:, position].tolist()
            kept_by_parquet = set(map(type, cells)) - {type(None)} in ({str}, {date}, {bytes})
            columns.append((position, None if kept_by_parquet else encode(cells, depth)))
    if columns:
        frame = frame.copy(deep=False)
        frame.attrs = {**frame.attrs, _OBJECT_COLUMNS: msgspec.json.encode(columns).decode()}
    return _as_base64(lambda file: frame.to_parquet(file, compression=None))


def _frame(text: str) -> Any:
    pandas = import_module("pandas")
    frame = pandas.read_parquet(BytesIO(b64decode(text)))
    for position, encoded in msgspec.json.decode(frame.attrs.pop(_OBJECT_COLUMNS, "[]")):
        if encoded is None:
            cells = frame.iloc[:, position].to_numpy(dtype=object, na_value=None)
        else:
            cells = import_module("numpy").fromiter(decode(encoded), dtype=object)
        frame.isetitem(position, pandas.Series(cells, index=frame.index, dtype=object))
    return frame


def _as_base64(write: Callable[[BytesIO], object]) -> str:
    file = BytesIO()
    write(file)
    return b64encode(file.getvalue()).decode()


def _series(text: str) -> Any:
    series = _frame(text).iloc[:, 0]
    return series.rename(None) if series.name == "" else series


_DECODERS: dict[str, Callable[[Any], Any]] = {
    "$typed": Typed,
    "$float": float,
    "$dict": dict,
    "$tuple": tuple,
    "$set": set,
    "$frozenset": frozenset,
    "$record": lambda pairs: namedtuple("Record", dict(pairs), rename=True)(*dict(pairs).values()),
    "$row": lambda pairs: import_module("pyspark.sql").Row(**dict(pairs)),
    "$instance": lambda pair: _instance(*pair),
    "$defaultdict": lambda pair: defaultdict(_named_class(pair[0]), pair[1]),
    "$date": date.fromisoformat,
    "$time": time.fromisoformat,
    "$datetime": lambda text: _moment(text, datetime.fromisoformat),
    "$timedelta": lambda parts: timedelta(*parts),
    "$decimal": Decimal,
    "$uuid": UUID,
    "$path": Path,
    "$bytes": b64decode,
    "$numpy": lambda pair: import_module("numpy").array(pair[1], dtype=pair[0])[()],
    "$array": lambda text: import_module("numpy").load(BytesIO(b64decode(text)), allow_pickle=False),
    "$objects": lambda members: import_module("numpy").array(members, dtype=object),
    "$missing": lambda name: getattr(import_module("pandas"), name),
    "$timestamp": lambda text: _moment(text, import_module("pandas").Timestamp),
    "$frame": _frame,
    "$series": _series,
    "$table": lambda text: import_module("pyarrow.parquet").read_table(BytesIO(b64decode(text))),
    "$file": lambda name: decode(read_spilled(Path(name))),
}
