"""The command's JSON documents as dataclasses, with the same field names."""

import functools
import types
import typing
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from typing import Any, Literal, Self, TypeAlias

from numpy.typing import NDArray

_Decoder: TypeAlias = Callable[[Any], Any]


@dataclass(frozen=True)
class Record:
    """An object of a JSON document. `raw` is the object itself, with any fields that the class does not name."""

    raw: dict[str, Any] = field(repr=False, compare=False)

    @classmethod
    def from_json(cls, raw: dict[str, Any]) -> Self:
        """Raises ValueError for a field of the wrong type."""
        values, given = [], _typed(raw, dict)
        for key, decode in cls._field_decoders():
            try:
                values.append(decode(given.get(key)))
            except ValueError as error:
                raise ValueError(f"{key}: {error}") from None
        return cls(raw, *values)

    @classmethod
    @functools.cache
    def _field_decoders(cls) -> list[tuple[str, _Decoder]]:
        """Gives the JSON key and the decoder of each field after `raw`."""
        return [(f.name.rstrip("_"), _decoder(f.type)) for f in fields(cls)[1:]]


def _decoder(kind: Any) -> _Decoder:
    """Returns what turns a JSON value into one of an annotated type. Go leaves out what is empty."""
    origin, args = typing.get_origin(kind), typing.get_args(kind)
    if origin is types.UnionType:
        kinds = tuple(arg for arg in args if arg is not types.NoneType)
        present = _decoder(kinds[0]) if len(kinds) == 1 else lambda value: _typed(value, *kinds)
        return lambda value: None if value is None else present(value)
    if origin is list:
        item = _decoder(args[0])
        return lambda value: [item(each) for each in _typed(value, list)]
    if origin is dict:
        entry = _decoder(args[1])
        return lambda value: {key: entry(each) for key, each in _typed(value, dict).items()}
    if isinstance(kind, type) and issubclass(kind, Record):
        return lambda value: kind.from_json(_typed(value, dict))
    if kind is float:
        return lambda value: float(_typed(value, float, int))
    return lambda value: _typed(value, str if origin is Literal else kind)


def _typed(value: Any, *kinds: type) -> Any:
    """Returns a value of one of the types, and for null the first one's empty value."""
    if value is None:
        return kinds[0]()
    if type(value) not in kinds:
        raise ValueError(f"{value!r:.40} is no {kinds[0].__name__}")
    return value


@dataclass(frozen=True)
class Node(Record):
    name: str
    op: str


@dataclass(frozen=True)
class Tolerance(Record):
    rtol: float
    atol: float


@dataclass(frozen=True)
class Element(Record):
    index: list[int]
    a: str
    b: str


@dataclass(frozen=True)
class Figures(Record):
    """How far a value is from its counterpart. `passes` is a tolerance that it would meet."""

    type: str
    mismatch: str
    elements: int
    differing: int
    non_finite: int
    scale: float
    max_abs: float
    max_rel: float
    ulps: float
    cosine: float
    sqnr_db: float
    top1: float
    rows: int
    top_k: float
    k: int
    passes: Tolerance | None
    worst: Element | None


@dataclass(frozen=True)
class Output(Figures):
    """The figures over all input sets: `cosine` and `sqnr_db` are the least, and `top1` is a share of all `rows`."""

    name: str
    pass_: bool
    worst_set: str


@dataclass(frozen=True)
class Rounding(Record):
    starts_at: Node
    largest: float


@dataclass(frozen=True)
class Divergence(Record):
    """The first place where two models differ in themselves, and not by what they inherit. In a gate, the worst."""

    a: Node | None
    b: Node | None
    causes: list[str]
    value: str
    figures: Figures | None
    generated_operands: bool
    others: int


@dataclass(frozen=True)
class Point(Record):
    """The error in one value, as a share of its largest magnitude. Only a comparison with `report` has these."""

    position: int
    node: Node
    value: str
    error: float
    diverges: bool


@dataclass(frozen=True)
class Layer(Record):
    """A changed node of A. `sqnr_db` is its own error, on the operands that A computed."""

    node: str
    op: str
    position: int
    sqnr_db: float
    inherited_sqnr_db: float
    total_sqnr_db: float


@dataclass(frozen=True)
class InputSet(Record):
    """The least figures over the outputs on one input set. Only a comparison with `report` has these."""

    name: str
    pass_: bool
    cosine: float
    sqnr_db: float


@dataclass(frozen=True)
class Witness(Record):
    """The input on which two models part, in words, and the flags that keep the search from it."""

    input: str
    left_out_by: str


@dataclass(frozen=True)
class Comparison(Record):
    """A verdict with its evidence. It is true only if the verdict is "equal"."""

    verdict: Literal["equal", "different", "undecided"]
    summary: str
    basis: str  # "proof", "test", or "data" for a gate
    generated_inputs: bool
    unreached: list[str]
    left_out: list[str]
    input_sets: int
    same_nodes: int
    changed_nodes: int
    regions: int
    rounding: Rounding | None
    divergence: Divergence | None
    witness: Witness | None
    outputs: list[Output]
    layers: list[Layer] = field(repr=False)  # the largest error of its own first
    ranked_on: int
    sets: list[InputSet] = field(repr=False)
    trace: list[Point] = field(repr=False)
    missing_operators: list[str]
    notes: list[str]

    def __bool__(self) -> bool:
        return self.verdict == "equal"


@dataclass(frozen=True)
class Port(Record):
    """An input or an output. Its shape is None if the rank is unknown."""

    name: str
    type: str
    shape: list[int | str | None] | None


@dataclass(frozen=True)
class Device(Record):
    id: int
    data: str | None
    weight_bytes: int
    state_bytes: int
    peak_bytes: int
    capacity_bytes: int | None
    sent_bytes: int
    received_bytes: int
    estimated_seconds: float


@dataclass(frozen=True)
class Stage(Record):
    """`device` is None for a stage that runs on the host. `prepack` exempts it from `disable_prepacking`."""

    file: str
    device: int | None
    nodes: int
    inputs: list[Port]
    outputs: list[Port]
    prepack: bool


@dataclass(frozen=True)
class StatePiece(Record):
    """The pair among one device's ports. `in_place` says that one buffer may serve for both."""

    device: int
    input: str
    output: str
    in_place: bool


@dataclass(frozen=True)
class State(Record):
    """An input of the model, and the output that takes its place in the next run."""

    input: str
    output: str
    pieces: list[StatePiece]


@dataclass(frozen=True)
class SessionOptions(Record):
    """The options of ONNX Runtime with which the devices' peaks hold."""

    enable_cpu_mem_arena: bool
    enable_mem_pattern: bool
    disable_prepacking: bool


@dataclass(frozen=True)
class Digest(Record):
    bytes: int
    crc32: str


@dataclass(frozen=True)
class Flow(Record):
    from_stage: int
    to_stage: int
    bytes: int


@dataclass(frozen=True)
class Plan(Record):
    """How good a split is. `value` and `bound` are bytes for the goal "memory", and otherwise seconds."""

    goal: str
    value: float
    bound: float
    gap: float
    latency_seconds: float
    measured_times: bool
    traffic_bytes: int


@dataclass(frozen=True)
class CutNode(Record):
    name: str
    operator: str
    along: str


@dataclass(frozen=True)
class Part(Record):
    device: int
    steps: int


@dataclass(frozen=True)
class Rewrite(Record):
    pass_: str
    nodes: list[CutNode]
    parts: list[Part]


@dataclass(frozen=True)
class Declined(Record):
    pass_: str
    node: str
    operator: str
    reason: str


@dataclass(frozen=True)
class Shard(Record):
    """A piece of a weight: from `start` up to `end` in each of `runs` equal runs of an axis."""

    weight: str
    name: str
    device: int
    axis: int
    runs: int
    start: int
    end: int
    bytes: int


@dataclass(frozen=True)
class SparseProduct(Record):
    node: str
    operator: str
    shape: list[int]
    block: list[int]
    density: float
    estimated_time: float
    devices: list[int]


@dataclass(frozen=True)
class Manifest(Record):
    """The plan of a split folder, and the verdict on it. `check` is None if it was not checked."""

    format: int
    model: str
    inputs: list[Port]
    outputs: list[Port]
    source_weight_bytes: int
    scenarios: list[list[Port]] = field(repr=False)
    costed_at: list[Port]
    plan: Plan
    session_options: SessionOptions | None
    devices: list[Device]
    stages: list[Stage] = field(repr=False)
    state: list[State] = field(repr=False)
    flows: list[Flow] = field(repr=False)
    rewrites: list[Rewrite] = field(repr=False)
    declined: list[Declined] = field(repr=False)
    shards: list[Shard] = field(repr=False)
    block_sparse: list[SparseProduct] = field(repr=False)
    files: dict[str, Digest] = field(repr=False)
    models: dict[str, str]  # after splitting several, the file of each one's own manifest
    check: Comparison | None


@dataclass(frozen=True)
class DoesNotFit(Record):
    """`enough_memory_bytes` would do for each of `devices`, and `enough_devices` with the memory as it is."""

    too_large: str
    devices: int
    enough_memory_bytes: int
    enough_devices: int | None


@dataclass(frozen=True)
class Weight(Port):
    bytes: int
    read_by: list[str]


@dataclass(frozen=True)
class Inspection(Record):
    """An overview of a model, or of a split folder, whose manifest is then `split`."""

    ir_version: int
    opsets: dict[str, int]
    inputs: list[Port]
    outputs: list[Port]
    nodes: int
    operators: dict[str, int]
    unsupported: list[str]
    weight_bytes: int
    largest_weights: list[Weight]
    overridable_weights: int
    block_sparse: list[SparseProduct]
    split: Manifest | None


@dataclass(frozen=True)
class Run:
    """The outputs by name, and the seconds that each repeat took."""

    outputs: dict[str, NDArray[Any]]
    seconds: list[float]
