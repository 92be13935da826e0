"""Which stages lead from some values to others, and which of them wait for each other."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field

from ._ports import names
from .results import Stage


@dataclass(slots=True)
class Step:
    device: int | None
    file: str
    inputs: list[str]
    outputs: list[str]
    pinned: list[str] = field(default_factory=list)  # its other ports
    stays: list[bool] = field(default_factory=list)  # as in Device.run
    followers: list[int] = field(default_factory=list)  # the steps that wait for it


class Wiring:
    """The steps that make `wanted` for the caller, and `kept` for their own devices, from `given`.

    `part` reduces a host stage to some of its outputs. Devices with the same entry in `memories` can read each other's
    values where they are. With `in_order`, a device runs its steps in the order that the plan counted memory for.
    `pinned` values have buffers of their own, and do not pass from step to step.
    """

    def __init__(
        self,
        stages: Sequence[Stage],
        given: Collection[str],
        wanted: Collection[str],
        kept: Collection[str],
        pinned: Collection[str],
        part: Callable[[Stage, Collection[str]], Stage],
        memories: Mapping[int | None, Hashable],
        in_order: bool,
    ) -> None:
        self.steps: list[Step] = []
        lacking = {*wanted, *kept}.difference(given)
        for stage in reversed(stages):
            if made := lacking.intersection(names(stage.outputs)):
                stage = part(stage, made) if stage.device is None else stage
                self.steps.append(Step(stage.device, stage.file, names(stage.inputs), names(stage.outputs)))
                lacking -= made
                lacking.update(name for name in names(stage.inputs) if name not in given)
        if lacking:  # a run would wait for ever
            raise ValueError(f"no stage before their readers gives {sorted(lacking)}")
        self.steps.reverse()

        self.blockers: list[int] = []
        makers: dict[str, int] = {}
        self.last: dict[int | None, Step] = {}  # by device
        read_in = defaultdict(set, {name: {memories[None]} for name in wanted})
        for index, step in enumerate(self.steps):
            awaited = {makers[name] for name in step.inputs if name not in given}
            if in_order and step.device in self.last:
                self.last[step.device].followers.append(index)
            for other in awaited:
                self.steps[other].followers.append(index)
            self.blockers.append(len(awaited) + (in_order and step.device in self.last))
            makers.update(dict.fromkeys(step.outputs, index))
            self.last[step.device] = step
            for name in step.inputs:
                read_in[name].add(memories[step.device])
        for step in self.steps:
            step.pinned = [name for name in step.inputs + step.outputs if name in pinned]
            step.inputs, step.outputs = ([n for n in ports if n not in pinned] for ports in (step.inputs, step.outputs))
            step.stays = [read_in[name] <= {memories[step.device]} for name in step.outputs]
        self.readers = dict(Counter([*wanted, *(name for step in self.steps for name in step.inputs)]))
        self.first = [index for index, blockers in enumerate(self.blockers) if blockers == 0]
