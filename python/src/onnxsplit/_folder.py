"""Reads a split folder by the rules of the command, which are in folder/manifest.go and folder/open.go."""

import json
import os
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from .errors import DeviceError
from .results import Digest, Manifest

MANIFEST = "manifest.json"

_FORMAT = 2
_BLOCK = 1 << 20  # stays in the cache from the read to the checksum


class ReplacedError(DeviceError):
    """Another split took the folder's place during a load."""


def locate(path: Path, model: str | None) -> tuple[Path, str | None]:
    """Takes a folder, or a manifest in one. Returns the folder, and the name of the model if there are several."""
    if path.is_file() and (path.name == MANIFEST or path.name.endswith(f".{MANIFEST}")):
        return path.parent, model or path.name.removesuffix(MANIFEST).removesuffix(".") or None
    return path, model


def read_manifest(folder: Path, model: str | None) -> Manifest:
    """Raises OSError or ValueError for what the command refuses.

    That of one among several models gets the folder's `devices`, which count them all.
    """
    if not (folder / MANIFEST).exists() and any(folder.glob(".onnxsplit-draft-*")):
        raise ValueError(f"it has no {MANIFEST} yet, as a split is writing to it or was killed")
    manifest = _read(folder / MANIFEST)
    if manifest.models and model not in manifest.models:
        raise ValueError(f"it has several models, so give one of {list(manifest.models)} as model=")
    if model is not None:
        if not manifest.models:
            raise ValueError("it has one model, so leave out model=")
        _check_name(manifest.models[model])
        own = _read(path_of(folder, manifest.models[model]))
        devices = [replace(whole, data=part.data) for whole, part in zip(manifest.devices, own.devices, strict=True)]
        manifest = replace(own, devices=devices)
    if manifest.format < 1 or not manifest.stages:
        raise ValueError("its manifest lacks a format or stages")
    _check_references(manifest)
    _check_values(manifest)
    return manifest


def _read(path: Path) -> Manifest:
    document = json.loads(path.read_bytes(), parse_constant=_no_number)
    version = document.get("format") if isinstance(document, dict) else None
    if type(version) is int and version > _FORMAT:
        raise ValueError(f"it has format {version}, and this onnxsplit reads up to {_FORMAT}; upgrade onnxsplit")
    return Manifest.from_json(document)


def _no_number(word: str) -> None:
    raise ValueError(f"its manifest has {word}, which is not JSON")


def _check_references(manifest: Manifest) -> None:
    stages, devices = manifest.stages, manifest.devices
    files = {manifest.model, *(stage.file for stage in stages), *(device.data for device in devices if device.data)}
    for file in sorted(files):
        _check_name(file)
    if manifest.files and manifest.files.keys() != files:
        raise ValueError('its "files" are not those of its model, stages and devices')
    for stage in stages:
        if stage.device is not None and stage.device not in range(len(devices)):
            raise ValueError(f"it puts {stage.file} on device {stage.device}, and has {len(devices)} devices")
    for place, device in enumerate(devices):
        if device.id != place:
            raise ValueError(f"it lists device {device.id} in the place of device {place}")
    for flow in manifest.flows:
        if flow.from_stage not in range(len(stages)) or flow.to_stage not in range(len(stages)):
            raise ValueError(f"it has a flow from stage {flow.from_stage} to {flow.to_stage}, and {len(stages)} stages")


def _check_name(file: str) -> None:
    if not file or Path(file).anchor or os.pardir in Path(os.path.normpath(file)).parts:
        raise ValueError(f"it names {file!r}, which is not a file of its folder")


def _check_values(manifest: Manifest) -> None:
    inputs, outputs = ({port.name for port in ports} for ports in (manifest.inputs, manifest.outputs))
    makers: dict[str, int | None] = dict.fromkeys(inputs)
    for stage in manifest.stages:
        if missing := [port.name for port in stage.inputs if port.name not in makers]:
            raise ValueError(f"no stage before {stage.file} gives {missing}")
        makers.update((port.name, stage.device) for port in stage.outputs)
    if missing := sorted(outputs - makers.keys()):
        raise ValueError(f"no stage gives {missing}")
    for state in manifest.state:
        if state.input not in inputs or state.output not in outputs or not state.pieces:
            raise ValueError(f"its state {state.input!r} lacks an input, an output or pieces")
        for piece in state.pieces:
            if makers.get(piece.output) != piece.device:
                raise ValueError(f"it keeps {piece.input!r} on device {piece.device}, which does not renew it")


def path_of(folder: Path, file: str) -> Path:
    """Drops each ".." first, since after a link it would lead out of the folder."""
    return folder / os.path.normpath(file)


def check_files(folder: Path, files: Mapping[str, Digest]) -> None:
    block = memoryview(bytearray(_BLOCK))
    for name, want in files.items():
        size, crc, path = 0, 0, path_of(folder, name)
        if not path.is_file():
            raise DeviceError(f"{path} is missing: the folder is damaged, or mixes two splits")
        with path.open("rb", buffering=0) as file:
            while count := file.readinto(block):
                size, crc = size + count, zlib.crc32(block[:count], crc)
        if (size, f"{crc:08x}") != (want.bytes, want.crc32):
            raise DeviceError(
                f"{path} has {size} bytes with the CRC-32 {crc:08x}, and the manifest says {want.bytes} with"
                f" {want.crc32}: the folder is damaged, or mixes two splits"
            )


@contextmanager
def unchanged(folder: Path, files: Iterable[str]) -> Iterator[None]:
    """Raises ReplacedError if any of the files is replaced or written to meanwhile, whatever else came of that.

    ONNX Runtime opens files by name, so this is what shows that it loaded those that were checked.
    """
    paths = [path_of(folder, file) for file in files]
    before = list(map(_identity, paths))

    def check() -> None:
        if list(map(_identity, paths)) != before:
            raise ReplacedError(f"{folder} was replaced while it was being loaded; load it again")

    try:
        yield
    except Exception:
        check()
        raise
    check()


def _identity(path: Path) -> tuple[int, ...] | None:
    """A folder that is moved away and back keeps its files as they were, but gets a new ctime."""
    try:
        file, folder = path.stat(), path.parent.stat()
    except OSError:
        return None
    return file.st_dev, file.st_ino, file.st_size, file.st_mtime_ns, folder.st_ctime_ns
