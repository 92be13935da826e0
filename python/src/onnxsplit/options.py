"""The keywords that the functions take. `onnxsplit COMMAND --help` explains the flag of each name."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, TypeAlias, TypedDict

from numpy.typing import ArrayLike, NDArray

StrPath: TypeAlias = str | os.PathLike[str]
Feed: TypeAlias = Mapping[str, ArrayLike]
Inputs: TypeAlias = Feed | NDArray[Any] | StrPath | Sequence[Feed | NDArray[Any] | StrPath]


class SplitOptions(TypedDict, total=False):
    inputs: Inputs | None
    dim: Mapping[str, int | Sequence[int]] | None  # a list has one for each scenario, here and in shape
    shape: Mapping[str, Sequence[int] | Sequence[Sequence[int]]] | None
    context: int | None
    prompt: int | None
    state: Mapping[str, str] | Sequence[str] | str | None
    devices: int | None
    memory: int | str | None
    target: StrPath | None
    goal: Literal["memory", "throughput", "latency"] | None
    costs: StrPath | None
    pin: Mapping[str, int] | None
    cut: Sequence[str] | None
    plan: StrPath | None
    annotate: Literal["popart", "onnx"] | None
    passes: Sequence[str] | None
    freeze: bool
    static: bool
    max_tensor: int | str | None
    block: str | tuple[int, int] | None
    memory_cycle_ratio: float | None
    ctc_decode: str | None
    ctc_time_major: bool
    ctc_blank: int | None
    ctc_beam_width: int | None
    ctc_top_paths: int | None
    ctc_sort_groups: Sequence[int] | None
    no_verify: bool
    dry_run: bool


class ExportOptions(TypedDict, total=False):
    to: Literal["triton"]
    backend: Literal["onnxruntime", "python"] | None
    name: str | None
    gpus: Sequence[int] | None
    cpu: bool


class CompareOptions(TypedDict, total=False):
    inputs: Inputs | Iterable[Feed] | None  # a path may be a folder of sets
    dim: Mapping[str, int] | None
    shape: Mapping[str, Sequence[int]] | None
    samples: int | None
    seed: int | None
    range: Mapping[str, tuple[float, float]] | None
    rtol: float | Mapping[str, float] | None
    atol: float | Mapping[str, float] | None
    min_cosine: float | Mapping[str, float] | None
    min_top1: float | Mapping[str, float] | None
    min_sqnr: float | Mapping[str, float] | None
    exact: bool
    map: Mapping[str, str] | None
    extra_outputs: bool
    save_repro: StrPath | None
    report: StrPath | None
    threads: int | None


class RunOptions(TypedDict, total=False):
    threads: int | None
    repeat: int | None
    profile: StrPath | None
