"""Runs that follow each other, with state that stays on its devices."""

import functools
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ._device import can_bind, shape_of
from ._engine import Engine, Runner
from ._ports import Sizes, Values, dtype_of, size_of, sizes_of
from ._state import State
from ._wiring import Step, Wiring
from .errors import BadInputError, SessionLostError


@dataclass(slots=True)
class _Held:
    """A piece of state in its device's memory."""

    value: Any
    length: int = 0  # if it is renewed in place and grows: how much of that axis is in use,
    capacity: int = 0  # and how much there is


class _Turn:
    """What one run does to the state."""

    def __init__(self, held: dict[str, _Held]) -> None:
        self.held = held  # by the piece's input
        self.in_place: dict[str, int] = {}  # by the input of a piece that is renewed in its buffer, its next length
        self.is_over = False
        self.spoils = False  # it has changed or dropped some of the earlier state


class Session(Runner):
    """Keeps the model's state, such as a decoder's cache, from each run to the next. `Pipeline.session` makes one.

    Its runs take and return the other inputs and outputs. State that a feed gives replaces what is held. State that was
    never given is empty, or zeros if its size is fixed. A run waits for the one before it.

    A run that fails leaves the state as it was, or raises SessionLostError.
    """

    def __init__(self, engine: Engine) -> None:
        manifest, states = engine.manifest, engine.states
        renewed = {state.output.name for state in states.values()}
        inputs = [port for port in manifest.inputs if port.name not in states]
        super().__init__(engine, inputs, [port for port in manifest.outputs if port.name not in renewed])
        self._pieces = {piece.output: piece.input for state in states.values() for piece in state.pieces}
        self._given, self._kept = (*self._required, *self._pieces.values()), tuple(self._pieces)
        stages = [stage for stage in manifest.stages if stage.device is not None and not can_bind(stage)]
        unbound = {port.name for stage in stages for port in stage.inputs + stage.outputs}
        pieces = [(piece, state) for state in states.values() for piece in state.pieces]
        self._shared = [(piece, state) for piece, state in pieces if piece.in_place and piece.output not in unbound]
        self._pins: dict[str, Any] = {}  # by stage, until a buffer changes
        self._pinned: tuple[str, ...] = ()  # their ports
        self._held: dict[str, _Held] = {}
        self._lost = ""  # why
        self._closed = False
        self._lock = threading.Lock()  # is held from the start of a run to its end, on different threads

    def state(self) -> Values:
        """Returns a copy of the state, whole, by the names of its inputs. Any session's run takes that."""
        with self._turn():
            if self._lost:
                raise self._loss()
            return {name: self._whole(state) for name, state in self._engine.states.items()}

    def reset(self) -> None:
        """Drops the state, also if it was lost, so that the session is as new."""
        with self._turn():
            self._drop()

    def close(self) -> None:
        """Waits for a run that has started, and frees the state."""
        with self._lock:
            self._closed = True
            self._drop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @contextmanager
    def _turn(self) -> Iterator[None]:
        with self._lock:
            self._check_open()
            yield

    def _check_open(self) -> None:
        if self._closed:
            raise BadInputError("the session is closed")

    def _loss(self) -> SessionLostError:
        return SessionLostError(f"the session's state is lost, so reset it or give all of it: {self._lost}")

    def _drop(self) -> None:
        self._held.clear()
        self._pins.clear()
        self._lost = ""
        self._engine.tidy()

    def _wait(self, result: "Future[Values]") -> Values:
        try:
            return result.result()
        except BaseException:
            if not (result.done() and result.exception()):  # a signal: the caller never sees what the run gives
                self._lost = "a run was interrupted"
            raise

    def _start(self, values: Values, wanted: tuple[str, ...], options: Any, waits: bool) -> "Future[Values]":
        engine = self._engine
        self._lock.acquire()
        turn = _Turn(self._held.copy())

        try:
            self._check_open()
            if self._lost and not engine.states.keys() <= values.keys():
                raise self._loss()
            was_lost, self._lost = self._lost, ""
            turn.spoils = bool(was_lost)
            self._prepare(turn, values)
            wiring = engine.wiring(self._given, wanted, self._kept, self._pinned)
            values.update({name: turn.held[name].value for name in turn.held.keys() - turn.in_place.keys()})
            call = functools.partial(self._call, turn, wiring, options)
            return engine.start(wiring, values, wanted, call, waits, lambda error: self._end(turn, error))
        except BaseException as error:
            if (outcome := self._end(turn, error)) is not error and outcome and isinstance(error, Exception):
                raise outcome from error
            raise

    def _end(self, turn: _Turn, error: BaseException | None) -> BaseException | None:
        """Returns what the caller is to be told."""
        if turn.is_over:
            return error
        turn.is_over = True
        if not error:
            self._held = turn.held.copy()
            for name, length in turn.in_place.items():
                self._held[name].length = length
        else:
            self._pins.clear()
        if error and turn.spoils:
            self._held.clear()
            self._lost = str(error) or "a run was interrupted"
            cause, error = error, self._loss()
            error.__cause__ = cause
        turn.held.clear()
        self._lock.release()
        return error

    def _prepare(self, turn: _Turn, values: Values) -> None:
        """Moves given state from `values` to its devices, and makes room in the buffers that are shared."""
        shapes = {name: value.shape for name, value in values.items() if isinstance(value, np.ndarray)}
        sizes = sizes_of(self._inputs, shapes)
        states = self._engine.states
        for name, state in () if turn.held and states.keys().isdisjoint(values) else states.items():
            if name in values:
                self._give(turn, state, values.pop(name))
            elif state.pieces[0].input not in turn.held:
                batch = next((shapes[port][0] for port in self._required if shapes.get(port)), None)
                self._give(turn, state, np.zeros(state.first_shape(sizes, batch), dtype_of(state.input.type)))
        self._make_room(turn, sizes)

    def _give(self, turn: _Turn, state: State, whole: Any) -> None:
        self._pins.clear()
        pieces = self._engine.on_host({state.input.name: whole}, [piece.input for piece in state.pieces])
        for piece, array in zip(state.pieces, pieces):
            if self._engine.is_limited and piece.input in self._held:  # the plan has no room for both
                del self._held[piece.input], turn.held[piece.input]
                turn.spoils = True
            with self._engine.using(piece.device) as device:
                turn.held[piece.input] = _Held(device.keep(array))

    def _make_room(self, turn: _Turn, sizes: Sizes) -> None:
        lengths = {dimension: size_of(dimension, sizes) for dimension in {state.length for _, state in self._shared}}
        for piece, state in self._shared:
            held, length = turn.held[piece.input], lengths[state.length]
            if not state.growing:
                turn.in_place[piece.input] = 0
                continue
            if length is None:  # the feed does not show it
                continue
            if length > held.capacity:
                axis = state.growing[0]
                if not held.capacity:
                    held.length = held.capacity = shape_of(held.value)[axis]
                if not held.capacity:  # from nothing, the operator's own output costs no more
                    continue
                if length > held.capacity:
                    self._pins.clear()
                    with self._engine.using(piece.device) as device:
                        held.value = device.extend(held.value, axis, state.capacity_for(length) - held.capacity)
                    held.capacity = state.capacity_for(length)
            turn.in_place[piece.input] = max(length, held.length)
        if not self._pins or len(self._pinned) != 2 * len(turn.in_place):
            self._pins.clear()
            self._pinned = tuple(
                name for new, old in self._pieces.items() if old in turn.in_place for name in (old, new)
            )

    def _call(self, turn: _Turn, wiring: Wiring, options: Any, step: Step, inputs: list[Any]) -> list[Any]:
        device = self._engine.device(step.device)
        if step.pinned:
            if step.file not in self._pins:
                buffers = [turn.held[self._pieces.get(name, name)].value for name in step.pinned]
                self._pins[step.file] = device.pin(step.file, step.pinned, buffers)
            turn.spoils = True
        outputs = device.run(step.file, inputs, step.stays, self._pins.get(step.file), options)
        for name, value in zip(step.outputs, outputs):
            # A branch leaves empty what it does not renew.
            if (old := self._pieces.get(name)) and 0 not in shape_of(value):
                turn.held[old] = _Held(value)
                # The plan has no room for the old piece beside the device's later stages.
                if self._engine.is_limited and step is not wiring.last[step.device] and old in self._held:
                    del self._held[old]
                    turn.spoils = True
        return outputs

    def _whole(self, state: State) -> Any:
        if state.pieces[0].input not in self._held:
            return np.zeros(state.first_shape({}, None), dtype_of(state.input.type))
        arrays = {}
        for piece in state.pieces:
            held = self._held[piece.input]
            with self._engine.using(piece.device) as device:
                array = device.fetch(held.value)
            arrays[piece.output] = (
                array if held.length == held.capacity else array.take(range(held.length), state.growing[0])
            )
        return self._engine.on_host(arrays, [state.output.name])[0]
