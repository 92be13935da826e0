"""What the manifest says of a state's shape: what it starts as, and how long its buffer has to be."""

from collections.abc import Mapping
from dataclasses import dataclass

from ._ports import Sizes, size_of, sizes_of
from .results import Manifest, Port, StatePiece


@dataclass(frozen=True)
class State:
    input: Port
    output: Port
    pieces: list[StatePiece]
    growing: list[int]  # the axes that may differ between the input and the output
    length: int | str | None  # the output's dimension, if exactly one axis grows
    planned_shape: list[int]  # of the input
    planned_length: int

    def first_shape(self, sizes: Sizes, batch: int | None) -> list[int]:
        """Returns the shape of state that was never given. `batch` is the feed's leading size."""
        shape = [size_of(dimension, sizes) for dimension in self.input.shape or []]
        unknown = [axis for axis, size in enumerate(shape) if size is None]
        empty = [axis for axis in unknown if axis in self.growing]
        if not empty and not any(piece.in_place for piece in self.pieces):
            empty = unknown
        if len(empty) > 1 and empty[0] == 0:
            shape[empty.pop(0)] = batch
        return [0 if axis in empty else self.planned_shape[axis] if n is None else n for axis, n in enumerate(shape)]

    def capacity_for(self, length: int) -> int:
        """Doubles, so that copies are rare. It stops at the planned length, for which the peaks were counted."""
        return 2 * length if length > self.planned_length else min(2 * length, self.planned_length)


def planned_sizes(manifest: Manifest) -> list[Sizes]:
    scenarios = manifest.scenarios or [manifest.costed_at]
    return [sizes_of(manifest.inputs, {port.name: port.shape for port in ports}) for ports in scenarios]


def states_of(manifest: Manifest) -> Mapping[str, State]:
    """Returns each by its input."""
    inputs, outputs, planned = (
        {port.name: port for port in ports} for ports in (manifest.inputs, manifest.outputs, manifest.costed_at)
    )
    states, scenarios = {}, planned_sizes(manifest)
    for entry in manifest.state:
        old, new = inputs[entry.input], outputs[entry.output]
        before, after = old.shape or [], new.shape or [None] * len(old.shape or [])
        growing = [i for i, (a, b) in enumerate(zip(before, after)) if a is None or isinstance(a, str) and a != b]
        shape = [size if isinstance(size, int) else 1 for size in planned.get(old.name, old).shape or []]
        length = after[growing[0]] if len(growing) == 1 else None
        longest = max(size_of(length, sizes) or 0 for sizes in scenarios)
        states[entry.input] = State(old, new, entry.pieces, growing, length, shape, longest)
    return states
