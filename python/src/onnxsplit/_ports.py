"""What the manifest's ports say of values: their types, their sizes, and whether a feed suits them."""

import re
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from .errors import BadInputError
from .results import Port

Values: TypeAlias = dict[str, Any]
Sizes: TypeAlias = dict[str, int]  # by the names of dimensions

# The types that ONNX Runtime can bind to memory, with their numbers in ONNX.
NUMBERS = {
    "float32": 1,
    "uint8": 2,
    "int8": 3,
    "uint16": 4,
    "int16": 5,
    "int32": 6,
    "int64": 7,
    "bool": 9,
    "float16": 10,
    "float64": 11,
    "uint32": 12,
    "uint64": 13,
    "bfloat16": 16,
}


def dtype_of(name: str) -> "np.dtype[Any]":
    if name == "bfloat16":
        import ml_dtypes  # noqa: F401 (it teaches NumPy the name)
    return np.dtype(name)


def names(ports: Iterable[Port]) -> list[str]:
    return [port.name for port in ports]


def sizes_of(ports: Iterable[Port], shapes: Mapping[str, Any]) -> Sizes:
    """Returns what the ports' named dimensions are in those shapes."""
    pairs = (pair for port in ports for pair in zip(port.shape or (), shapes.get(port.name) or ()))
    return {name: size for name, size in pairs if isinstance(name, str)}


def size_of(dimension: int | str | None, sizes: Sizes) -> int | None:
    """Works out a number, a name, or a sum of products of those."""
    if not isinstance(dimension, str):
        return dimension
    if dimension in sizes:
        return sizes[dimension]
    total = 0
    for term in dimension.split("+"):
        product = 1
        for factor in map(str.strip, term.split("*")):
            if factor not in sizes and not factor.isdecimal():
                return None
            product *= sizes[factor] if factor in sizes else int(factor)
        total += product
    return total


@dataclass(frozen=True)
class Argument:
    """A port as onnxruntime.NodeArg describes it."""

    name: str
    type: str
    shape: list[int | str | None]


def argument(port: Port) -> Argument:
    def spell(match: re.Match[str]) -> str:
        word, sign = match.groups()
        word = {"float32": "float", "float64": "double", "sequence": "seq"}.get(word, word)
        return word + sign if sign else f"tensor({word})"

    # A sign follows a container's name, and a map's key.
    bare = re.sub(r"\[[^]]*]| ", "", port.type)
    return Argument(port.name, re.sub(r"(\w+)([(,]?)", spell, bare), list(port.shape or []))


def suit(feed: Mapping[str, Any], ports: Mapping[str, Port], required: Iterable[str]) -> Values:
    """Returns a feed in the types of the model's inputs, or refuses it, by the rules of the command in inputs.go."""
    absent = [name for name in required if name not in feed]
    if any(not ports[name].type.startswith("optional") for name in absent) or not feed.keys() <= ports.keys():
        missing, unknown = f"lacks {absent}", f"has {[name for name in feed if name not in ports]}"
        raise BadInputError(
            f"the feed {missing if feed.keys() <= ports.keys() else unknown}; the inputs are {[*ports]}"
        )
    return dict.fromkeys(absent) | {name: _suit(value, ports[name]) for name, value in feed.items()}


def _suit(value: Any, port: Port) -> Any:
    if port.type not in NUMBERS:
        return value
    try:
        array = np.asarray(value.numpy() if type(value).__name__ == "OrtValue" else value)
    except (ValueError, TypeError) as error:
        raise BadInputError(f"input {port.name!r} is no array: {error}") from error
    if port.shape is not None and (
        array.ndim != len(port.shape) or any(isinstance(n, int) and n != m for n, m in zip(port.shape, array.shape))
    ):
        raise BadInputError(f"input {port.name!r} must have the shape {port.shape}, and has {list(array.shape)}")
    wanted = dtype_of(port.type)
    if array.dtype == wanted:
        return array
    if (converted := _convert(array, wanted)) is None:
        raise BadInputError(
            f"input {port.name!r} must be {port.type}, which cannot hold the values of this {array.dtype} array;"
            " round or scale them"
        )
    if array is value and array.dtype.name != port.type:  # a list has no type of its own
        warnings.warn(f"input {port.name!r} was converted from {array.dtype} to {port.type}", stacklevel=1)
    return converted


def _convert(array: Any, dtype: "np.dtype[Any]") -> Any:
    """Floats may round to other floats, but no other value may change."""
    if array.dtype.kind not in "biu" and not _is_float(array.dtype):
        return None
    with np.errstate(all="ignore"):
        converted = array.astype(dtype)
        if _is_float(array.dtype) and _is_float(dtype):
            same = np.isfinite(converted) == np.isfinite(array)
        else:  # the first catches what wraps round, and the second what float64 rounds
            same = (converted.astype(np.float64) == array.astype(np.float64)) & (converted.astype(array.dtype) == array)
    return converted if same.all() else None


def _is_float(dtype: "np.dtype[Any]") -> bool:
    return "float" in dtype.name
