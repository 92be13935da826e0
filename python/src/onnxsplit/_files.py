"""Hands models and arrays in memory to the command, as files."""

import math
import zipfile
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from .errors import BadInputError
from .options import Feed

if TYPE_CHECKING:
    import onnx

_USER_DEFINED = 2  # as numpy.dtype.isbuiltin says of a type that another package added
_INLINE_ELEMENTS = 1024
_ALIGNMENT = 64


def write_arrays(arrays: Feed, path: Path) -> None:
    """Like numpy.savez, which takes "file" and "allow_pickle" for its own arguments."""
    with zipfile.ZipFile(path, "w") as archive:
        for name, value in arrays.items():
            array = np.asarray(value)
            if array.dtype.isbuiltin == _USER_DEFINED:  # bfloat16 and its kin, which the command narrows again
                array = array.astype(np.float32)
            elif array.dtype == object and all(isinstance(item, str | bytes) for item in array.flat):
                array = array.astype(str)
            elif array.dtype == object:
                raise BadInputError(f"{name!r} is neither numbers nor strings")
            member = zipfile.ZipInfo()
            member.filename = f"{name}.npy"  # the constructor would take it for a path
            with archive.open(member, "w", force_zip64=True) as file:
                np.save(file, array, allow_pickle=False)


def read_arrays(path: Path) -> dict[str, NDArray[Any]]:
    with zipfile.ZipFile(path) as archive:
        return {m.orig_filename.removesuffix(".npy"): np.load(archive.open(m)) for m in archive.infolist()}


def write_model(model: "onnx.ModelProto", path: Path) -> None:
    """Saves a model of any size. onnx.save would strip the weights from the caller's model to do that."""
    skeleton = type(model)()
    with path.with_suffix(".data").open("wb") as data:
        _copy(model, skeleton, data)
    path.write_bytes(skeleton.SerializeToString())


def _copy(source: Any, target: Any, data: IO[bytes]) -> None:
    """Copies a message, but for its large tensors, which go to `data` one at a time."""
    target.SetInParent()
    if source.DESCRIPTOR.name == "TensorProto":
        _copy_tensor(source, target, data)
    elif _may_hold_tensors(source):
        _copy_fields(source, target, data)
    else:
        target.CopyFrom(source)


def _may_hold_tensors(message: Any) -> bool:
    if message.DESCRIPTOR.name == "NodeProto":
        return any(map(_may_hold_tensors, message.attribute))
    if message.DESCRIPTOR.name == "AttributeProto":
        return message.type in (message.TENSOR, message.TENSORS, message.GRAPH, message.GRAPHS)
    return message.DESCRIPTOR.name in ("ModelProto", "GraphProto", "FunctionProto")


def _copy_fields(source: Any, target: Any, data: IO[bytes]) -> None:
    for field, value in source.ListFields():
        slot = getattr(target, field.name)
        if hasattr(slot, "add"):  # a list of messages
            for item in value:
                _copy(item, slot.add(), data)
        elif field.message_type:
            _copy(value, slot, data)
        elif hasattr(slot, "extend"):  # a list of numbers or strings
            slot.extend(value)
        else:
            setattr(target, field.name, value)


def _copy_tensor(source: "onnx.TensorProto", target: "onnx.TensorProto", data: IO[bytes]) -> None:
    from onnx import numpy_helper

    has_bytes = source.HasField("raw_data")
    if source.data_location == source.EXTERNAL and not has_bytes:
        raise BadInputError(f"the data of {source.name!r} is not in the ModelProto; give the model's path instead")
    if source.data_type == source.STRING or math.prod(source.dims) <= _INLINE_ELEMENTS:
        target.CopyFrom(source)
        target.ClearField("data_location")
        target.ClearField("external_data")
        return
    raw = (source if has_bytes else numpy_helper.from_array(numpy_helper.to_array(source))).raw_data
    data.write(bytes(-data.tell() % _ALIGNMENT))
    for name in ("name", "data_type", "doc_string"):
        if source.HasField(name):
            setattr(target, name, getattr(source, name))
    target.dims.extend(source.dims)
    target.metadata_props.extend(source.metadata_props)
    target.data_location = target.EXTERNAL
    for key, value in {"location": Path(data.name).name, "offset": data.tell(), "length": len(raw)}.items():
        target.external_data.add(key=key, value=str(value))
    data.write(raw)
