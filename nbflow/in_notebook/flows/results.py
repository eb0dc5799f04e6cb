"""How a returned value becomes a task's outputs, and outputs become the value that other tasks get."""

from typing import Any

from nbflow.model.tasks import Values
from nbflow.model.values import decode, encode_all

RESULT = "result"
MOST_OUTPUTS = 1000


def as_outputs(value: Any, pushed: bool = False) -> Values:
    """A dict gives an output for each key. It is "result" as well wherever those alone would not bring it back."""
    if value is None:
        return {}
    named = isinstance(value, dict) and all(isinstance(key, str) and key[:1] != "$" for key in value)
    if not named or len(value) > MOST_OUTPUTS:
        return encode_all({RESULT: value}, "output")
    outputs = encode_all(value, "output")
    return outputs | {RESULT: outputs} if pushed or not value or RESULT in value else outputs


def as_value(outputs: Values) -> Any:
    if RESULT in outputs:
        return decode(outputs[RESULT])
    return {name: decode(value) for name, value in outputs.items()} or None
