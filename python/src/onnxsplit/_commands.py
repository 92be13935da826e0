"""One function for each command."""

import functools
import itertools
import json
import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, Unpack

import numpy as np
from numpy.typing import NDArray

from . import _files
from ._process import Workspace
from .errors import BY_EXIT_CODE, BadInputError, DifferentError, Error, UndecidedError
from .options import CompareOptions, ExportOptions, Feed, RunOptions, SplitOptions, StrPath
from .results import Comparison, Inspection, Manifest, Run

if TYPE_CHECKING:
    import onnx

Model: TypeAlias = "StrPath | onnx.ModelProto"
Saved: TypeAlias = Feed | Iterable[Feed]


def split(model: "Model | Sequence[Model]", out: StrPath | None = None, **options: Unpack[SplitOptions]) -> Manifest:
    """Splits a model, writes the folder `out` and checks it. On any error `out` stays as it was.

    One of `devices`, `memory` and `target` is enough. With `dry_run` it only plans, and needs no `out`.
    A list of models is split together, and the result's `models` has their names.
    """
    models = list(model) if isinstance(model, list | tuple) else [model]
    return Manifest.from_json(_call("split", models, {**options, "output": out}))


def compare(a: "Model | Saved", b: "Model | Saved", **options: Unpack[CompareOptions]) -> Comparison:
    """Decides whether `b` computes what `a` does. That it does not is a verdict here, and no exception.

    Each is a model or a split folder. `b`, or both, may be outputs from elsewhere: arrays by name, one such
    for each input set, or their file or folder. Iterables are read one item at a time.
    """
    with Workspace() as workspace:
        sides = [_as_folder(side, workspace, name) if _is_list(side) else side for side, name in ((a, "a"), (b, "b"))]
        flags: dict[str, Any] = dict(options)
        if _is_list(inputs := flags.get("inputs")) and not isinstance(inputs, np.ndarray):
            runs = itertools.groupby(flags["inputs"], lambda item: isinstance(item, str | os.PathLike))
            flags["inputs"] = []
            for i, (are_paths, run) in enumerate(runs):
                flags["inputs"] += (
                    run if are_paths else [_as_folder(run, workspace, f"inputs-{i + 1}" if i else "inputs")]
                )
        return Comparison.from_json(_call("compare", sides, flags, workspace))


def _as_folder(sets: Any, workspace: Workspace, name: str) -> Path:
    """Writes sets as 0.npz, 1.npz and so on. A flag for each would overflow the command line."""
    (folder := workspace.path(name)).mkdir()
    for i, item in enumerate(map(_named, sets)):
        if not isinstance(item, Mapping):
            raise TypeError(f"expected a dict of arrays for each set, and got a {type(item).__name__}")
        _files.write_arrays(item, folder / f"{i}.npz")
    if not any(folder.iterdir()):
        raise BadInputError(f"{name} has no set of outputs")
    return folder


def _named(item: Any) -> Any:
    return {"arr_0": item} if isinstance(item, np.ndarray) else item  # as numpy.savez names it


def assert_equivalent(a: "Model | Saved", b: "Model | Saved", **options: Unpack[CompareOptions]) -> Comparison:
    """Is `compare` for tests: unless the verdict is "equal", it raises an AssertionError that says why."""
    __tracebackhide__ = True  # pytest then points at the caller
    result = compare(a, b, **options)
    if result:
        return result
    causes = result.divergence.causes if result.divergence else []
    layers = [f"{layer.op} node {layer.node!r} has {layer.sqnr_db:.1f} dB of its own" for layer in result.layers[:5]]
    error = DifferentError if result.verdict == "different" else UndecidedError
    raise error("\n  ".join([result.summary, *causes, *layers, *result.notes]), {"check": result.raw})


def inspect(model: Model) -> Inspection:
    """Describes a model or a split folder."""
    return Inspection.from_json(_call("inspect", [model], {}))


def run(model: Model, inputs: Feed | NDArray[Any] | StrPath | None = None, **options: Unpack[RunOptions]) -> Run:
    """Runs a model or a split folder on onnxsplit's own CPU runtime."""
    with Workspace() as workspace:
        output = workspace.path("outputs.npz")
        result = _call("run", [model], {**options, "inputs": inputs, "output": output}, workspace)
        return Run(_files.read_arrays(output), result["seconds"])


def export(folder: StrPath, repository: StrPath, **options: Unpack[ExportOptions]) -> dict[str, int | None]:
    """Writes a split folder into a model repository for Triton. Returns the GPU of each stage's model, or None."""
    stages = _call("export", [folder], {"to": "triton", **options, "output": repository})["stages"]
    return {stage["name"]: stage["gpu"] for stage in stages}


def example(name: str, path: StrPath | None = None) -> Path:
    """Writes one of the built-in models, such as "transformer", by default to NAME.onnx."""
    return Path(_call("example", [name], {"output": path})["model"])


def _call(
    command: str, arguments: list[Any], options: Mapping[str, Any], shared: Workspace | None = None
) -> dict[str, Any]:
    """Returns a command's JSON document. Its notes become warnings, and its failure an exception."""
    with Workspace() as own:
        workspace = shared or own
        flags = [flag for name, value in options.items() for flag in _flags(name, value, workspace)]
        paths = [_as_path(value, workspace, f"argument-{i + 1}") for i, value in enumerate(arguments)]
        status, out, err = workspace.run([command, "--json", *flags, "--", *paths])
    try:
        document: dict[str, Any] = json.loads(out, object_hook=functools.partial(_shortened, workspace))
    except ValueError:
        raise Error(f"onnxsplit {command} ended with status {status}: {err.strip()}") from None
    for line in err.splitlines():
        if (note := line.removeprefix("onnxsplit: note: ")) != line:
            warnings.warn(workspace.shorten(note), stacklevel=3)
    if "error" in document:
        raise BY_EXIT_CODE.get(status, Error)(document["error"], document)
    return document


def _shortened(workspace: Workspace, fields: dict[str, Any]) -> dict[str, Any]:
    return {key: workspace.shorten(value) if isinstance(value, str) else value for key, value in fields.items()}


def _as_path(value: Any, workspace: Workspace, stem: str) -> str:
    """Returns a path as it is, and writes a model or arrays to a temporary file."""
    if isinstance(value, str | os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, Mapping):
        _files.write_arrays(value, path := workspace.path(f"{stem}.npz"))
    elif type(value).__name__ == "ModelProto":
        _files.write_model(value, path := workspace.path(f"{stem}.onnx"))
    else:
        raise TypeError(f"expected a path, an onnx.ModelProto or a dict of arrays, and got a {type(value).__name__}")
    return str(path)


# The flags that take several values as one word, and what stands between them.
_SEPARATORS = {"passes": ",", "block": "x", "shape": "x", "range": ":"}


def _flags(name: str, value: Any, workspace: Workspace) -> list[str]:
    """Spells a keyword as flags: one for each item of a list or a dict, and none for None."""
    if value is None:
        return []
    if name == "inputs" and isinstance(value, np.ndarray):
        value = [value]
    items = value if _is_list(value) and name not in _SEPARATORS else [value]
    if name == "inputs":
        words = [_as_path(item, workspace, f"inputs-{i + 1}") for i, item in enumerate(map(_named, items))]
        if not words:
            raise BadInputError("inputs has no input set; give one, or None for generated inputs")
    elif isinstance(value, Mapping):
        words = [f"{key}={_word(name, item)}" for key, given in value.items() for item in _scenarios(name, given)]
    else:
        words = [_word(name, item) for item in items]
    return [f"--{name.replace('_', '-')}={word}" for word in words]


def _scenarios(flag: str, value: Any) -> list[Any]:
    """Returns a list of sizes or of shapes as it is, and any other value as a list of one."""
    if flag not in ("dim", "shape") or not _is_list(value):
        return [value]
    items = list(value)
    if flag == "dim" and not items:
        raise BadInputError("dim has an empty list of sizes")
    return items if flag == "dim" or any(map(_is_list, items)) else [items]


def _word(flag: str, value: Any) -> str:
    if flag in _SEPARATORS and _is_list(value):
        return _SEPARATORS[flag].join(map(str, value))
    return os.fsdecode(value) if isinstance(value, os.PathLike) else str(value)


def _is_list(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | Mapping)
