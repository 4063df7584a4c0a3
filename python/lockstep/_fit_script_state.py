"""Callbacks' state, and the `requires_grad` and `training` flags that they changed. Checkpoints and joiners get it."""

import hashlib
from collections.abc import Sequence
from typing import Any

from lockstep import _core
from lockstep._fit_errors import Warn
from lockstep._fit_model import Model
from lockstep._fit_state_dict import Tensors, flatten, unflatten
from lockstep._fit_types import Callback

_PREFIX = "script"
_MOST_COMPARED_VALUES = 4096


class ScriptState:
    def __init__(self, model: Model, callbacks: Sequence[Callback], device: str, warn: Warn) -> None:
        self._model = model
        self._callbacks = callbacks
        self._device = device
        self._warn = warn
        self._first_buffers = self._digests()
        self._tensors = {each.name: each.tensor for each in model.parameters}
        self._flags = _core.TensorFlags(list(self._tensors.values()))
        self._first = {attribute: self._values(attribute) for attribute in self._holders()}
        self._last: object = None
        self._switched: dict[str, dict[str, bool]] = {}
        self._incoming: Any = None
        self.snapshot()  # Refuses state that cannot be saved now, not at the first checkpoint.

    def _holders(self) -> dict[str, dict[str, Any]]:
        return {"requires_grad": self._tensors, "training": self._model.parts}

    def _values(self, attribute: str) -> dict[str, bool]:
        return {name: getattr(holder, attribute) for name, holder in self._holders()[attribute].items()}

    def _digests(self) -> dict[str, str]:
        """Hashes the small buffers that a script may set itself, such as a temperature or class weights."""
        own = set(self._model.unproven_buffers(()))
        return {
            each.name: hashlib.blake2b(str(each.tensor.tolist()).encode(), digest_size=8).hexdigest()
            for each in self._model.buffers
            if each.name in own and each.tensor.numel() <= _MOST_COMPARED_VALUES
        }

    def switched(self) -> dict[str, dict[str, bool]]:
        """The flags that differ from their initial values, by attribute and name."""
        modes = [part.training for part in self._model.parts.values()]
        now = self._flags.requires_grad(), modes
        if now != self._last:
            self._last = now
            self._switched = {
                attribute: {name: on for name, on in self._values(attribute).items() if on != first.get(name, on)}
                for attribute, first in self._first.items()
            }
        return self._switched

    def snapshot(self) -> tuple[str, Tensors]:
        saved = [(type(each).__name__, state) for each in self._callbacks if (state := each.saved_state()) is not None]
        if not saved and not self._first_buffers and not any(self.switched().values()):
            return "", {}
        return flatten({"switched": self.switched(), "callbacks": saved, "buffers": self._first_buffers}, _PREFIX)

    def make_room(self, outline: str) -> Tensors:
        self._incoming, tensors = unflatten(outline, _PREFIX, self._device) if outline else ({}, {})
        return tensors

    def adopt(self) -> None:
        state, self._incoming = self._incoming, None
        for attribute, holders in self._holders().items():
            for name, on in (self._first[attribute] | state.get("switched", {}).get(attribute, {})).items():
                if name in holders:
                    setattr(holders[name], attribute, on)

        unmatched = list(self._callbacks)
        for name, its_state in state.get("callbacks", []):
            if (place := next((at for at, each in enumerate(unmatched) if type(each).__name__ == name), None)) is None:
                self._warn(f"this run has the state of a callback {name}, which `callbacks` now lacks")
            else:
                unmatched.pop(place).restore_state(its_state)

        runs, loaded = state.get("buffers", {}), self._digests()
        if edited := [
            name for name, own in self._first_buffers.items() if own not in (runs.get(name, own), loaded[name])
        ]:
            self._warn(
                f"the script starts the buffers {edited} with other values than this run did; the run's are used"
            )
        self._first_buffers |= {name: digest for name, digest in runs.items() if name in self._first_buffers}
