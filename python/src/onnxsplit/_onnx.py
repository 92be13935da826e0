"""The little of ONNX's encoding that a pipeline needs, so that it runs without the package onnx.

The numbers of the fields are those of onnx.proto.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

_GRAPH = 7  # of a model
_NODE, _INITIALIZER, _INPUT, _OUTPUT = 1, 5, 11, 12  # of a graph


@dataclass(frozen=True)
class Region:
    """A tensor in a data file."""

    file: str
    offset: int
    type: int
    shape: tuple[int, ...]


def regions(model: bytes) -> dict[str, Region]:
    """Returns the main graph's weights that are in data files."""
    found = {}
    for tensor in map(_decode, _decode(_decode(model)[_GRAPH][0])[_INITIALIZER]):
        if place := _entries(tensor[13]):
            shape = tuple(n for dims in tensor[1] for n in ([dims] if isinstance(dims, int) else _packed(dims)))
            found[_text(tensor[8])] = Region(place["location"], int(place.get("offset", 0)), tensor[2][0], shape)
    return found


def readers(model: bytes) -> dict[str, set[str]]:
    """Returns the operators that read each value, also in subgraphs."""
    found = defaultdict(set)
    for node in _decode(_decode(model)[_GRAPH][0])[_NODE]:
        for name, operator in _reads(node):
            found[name].add(operator)
    return found


def prune(model: bytes, outputs: Collection[str]) -> tuple[bytes, set[str]]:
    """Returns a model with only what gives those outputs, and the values that it has."""
    top = _decode(model)
    graph, needed, nodes = _decode(top[_GRAPH][0]), set(outputs), []
    for node in reversed(graph[_NODE]):
        if not needed.isdisjoint(name.decode() for name in _decode(node)[2] if name):
            nodes.append(node)
            needed.update(name for name, _ in _reads(node))
    kept = {
        _NODE: nodes[::-1],
        2: graph[2],  # its name
        _INITIALIZER: [tensor for tensor in graph[_INITIALIZER] if _text(_decode(tensor)[8]) in needed],
        _INPUT: [port for port in graph[_INPUT] if _text(_decode(port)[1]) in needed],
        _OUTPUT: [port for port in graph[_OUTPUT] if _text(_decode(port)[1]) in outputs],
    }
    return _encode(top | {_GRAPH: [_encode(kept)]}), needed


def joiner(element_type: int, axis: int | None) -> bytes:
    """Returns a model whose output y is its inputs a and b joined along an axis, or without one a copy of a."""
    inputs = [b"a"] if axis is None else [b"a", b"b"]
    node: dict[int, list[Any]] = {1: inputs, 2: [b"y"], 4: [b"Identity" if axis is None else b"Concat"]}
    if axis is not None:
        node[5] = [_encode({1: [b"axis"], 3: [axis], 20: [2]})]  # 2 is the type of an integer attribute
    tensor = _encode({1: [_encode({1: [element_type]})]})
    *given, made = (_encode({1: [name], 2: [tensor]}) for name in [*inputs, b"y"])
    graph = _encode({_NODE: [_encode(node)], 2: [b"joiner"], _INPUT: given, _OUTPUT: [made]})
    return _encode({1: [8], _GRAPH: [graph], 8: [_encode({2: [14]})]})  # IR version 8 and opset 14


@dataclass(frozen=True)
class Metadata:
    """Has the fields of onnxruntime.ModelMetadata."""

    producer_name: str
    domain: str
    version: int
    description: str
    graph_name: str
    graph_description: str
    custom_metadata_map: dict[str, str]


def metadata(model: bytes) -> Metadata:
    top = _decode(model)
    graph, version = _decode(b"".join(top[_GRAPH])), sum(top[5])
    return Metadata(
        _text(top[2]), _text(top[4]), version, _text(top[6]), _text(graph[2]), _text(graph[10]), _entries(top[14])
    )


def _reads(node: bytes) -> Iterator[tuple[str, str]]:
    fields = _decode(node)
    yield from ((name.decode(), _text(fields[4])) for name in fields[1])
    for attribute in map(_decode, fields[5]):
        for graph in map(_decode, attribute[6] + attribute[11]):
            yield from ((_text(_decode(port)[1]), _text(fields[4])) for port in graph[_OUTPUT])
            for inner in graph[_NODE]:
                yield from _reads(inner)


def _entries(pairs: list[bytes]) -> dict[str, str]:
    return {_text(pair[1]): _text(pair[2]) for pair in map(_decode, pairs)}


def _text(field: list[bytes]) -> str:
    return field[-1].decode(errors="replace") if field else ""


def _decode(message: bytes) -> defaultdict[int, list[Any]]:
    """Returns the integers or bytes of each field. Fixed-width fields, which only hold floats here, are left out."""
    fields: defaultdict[int, list[Any]] = defaultdict(list)
    at = 0
    while at < len(message):
        key, at = _varint(message, at)
        if key & 7 in (1, 5):
            at += 8 if key & 7 == 1 else 4
            continue
        number, at = _varint(message, at)
        if key & 7 == 0:
            fields[key >> 3].append(number)
        else:
            fields[key >> 3].append(message[at : at + number])
            at += number
    return fields


def _packed(data: bytes) -> Iterator[int]:
    at = 0
    while at < len(data):
        number, at = _varint(data, at)
        yield number


def _varint(data: bytes, at: int) -> tuple[int, int]:
    number = shift = 0
    while data[at] & 0x80:
        number, shift, at = number | (data[at] & 0x7F) << shift, shift + 7, at + 1
    return number | data[at] << shift, at + 1


def _encode(fields: dict[int, list[Any]]) -> bytes:
    return b"".join(
        _as_varint(field << 3) + _as_varint(value)
        if isinstance(value, int)
        else _as_varint(field << 3 | 2) + _as_varint(len(value)) + value
        for field, values in fields.items()
        for value in values
    )


def _as_varint(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _as_varint(number >> 7)
