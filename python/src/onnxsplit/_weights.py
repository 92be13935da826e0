"""Holds a weight once, where several stages of a device read it. ONNX Runtime would load it for each."""

import math
import mmap
import weakref
from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from . import _onnx
from ._folder import path_of
from ._ports import NUMBERS, dtype_of

# ONNX Runtime puts a shared value in the place of whatever has its name after optimizing. Its optimizer may by then
# have transposed the operand of an elementwise operator under the old name. It leaves the operands of these alone.
_LEFT_ALONE = {
    *("Gather", "GatherND", "GatherBlockQuantized", "Slice", "RotaryEmbedding", "GroupQueryAttention"),
    *("MatMul", "MatMulInteger", "MatMulNBits", "Gemm", "Conv", "ConvTranspose"),
}
_TYPES = {number: name for name, number in NUMBERS.items()}


@dataclass
class Weight:
    """It must outlive the sessions that read it."""

    value: Any  # an OrtValue that does not own its memory, as sharing requires
    owner: Any


_loaded: "weakref.WeakValueDictionary[Hashable, Weight]" = weakref.WeakValueDictionary()


class SharedWeights:
    """`by_stage` has the weights that a stage's file shares, by name.

    `place` puts an array in the memory that `memory` names. With `every`, other pipelines may read any weight too.
    """

    def __init__(
        self, folder: Path, data: str, stages: list[str], memory: Hashable, place: Callable[[Any], Weight], every: bool
    ) -> None:
        least = 1 if every else 2
        self.by_stage: dict[str, dict[str, Weight]] = {stage: {} for stage in stages}
        self._map: mmap.mmap | None = None
        if not data or len(stages) < least or not (shared := _shared(folder, data, stages, least)):
            return
        with (path := path_of(folder, data)).open("rb") as file:
            self._map, status = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), path.stat()
        for stage, name, region in shared:
            key = status.st_dev, status.st_ino, status.st_mtime_ns, region, memory
            if (weight := _loaded.get(key)) is None:
                array = np.frombuffer(self._map, dtype_of(_TYPES[region.type]), math.prod(region.shape), region.offset)
                weight = _loaded[key] = place(array.reshape(region.shape))
            self.by_stage[stage][name] = weight

    def release_pages(self) -> None:
        """What was read only to be packed or uploaded need not stay resident."""
        if self._map and hasattr(mmap, "MADV_DONTNEED"):
            self._map.madvise(mmap.MADV_DONTNEED)


def _shared(folder: Path, data: str, stages: list[str], least: int) -> list[tuple[str, str, _onnx.Region]]:
    regions = {stage: _onnx.regions(path_of(folder, stage).read_bytes()) for stage in stages}
    counts = Counter(region for named in regions.values() for region in set(named.values()))
    found = []
    for stage, named in regions.items():
        if often := {n: r for n, r in named.items() if counts[r] >= least and r.file == data and r.type in _TYPES}:
            readers = _onnx.readers(path_of(folder, stage).read_bytes())
            found += [(stage, n, r) for n, r in often.items() if n in readers and readers[n] <= _LEFT_ALONE]
    return found
