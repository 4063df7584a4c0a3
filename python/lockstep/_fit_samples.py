"""Reads a data set's samples in a loader process, each with its own seed."""

from typing import Any

import torch
from torch.utils.data import Subset

from lockstep._fit_errors import BadSample, InputError, SampleFailure, StoreError
from lockstep._fit_process_state import random_states, seed_random_and_numpy
from lockstep._fit_types import MapStyleData


class SampleReader:
    """Uses `__getitems__` while that gives what `__getitem__` would.

    One call cannot seed each sample, so a data set that draws random numbers in it is read sample by sample.
    """

    def __init__(self, data: MapStyleData) -> None:
        self._data: Any = data
        self._reads_together = _can_read_together(data)

    def read(self, wanted: list[tuple[int, int]], skips_bad_samples: bool) -> list[Any]:
        if self._reads_together and (samples := self._read_together(wanted)):
            return samples
        samples = []
        for index, seed in wanted:
            seed_generators(seed)
            try:
                samples.append(self._data[index])
            except Exception as error:
                if skips_bad_samples and not isinstance(
                    error, MemoryError | torch.OutOfMemoryError | InputError | StoreError
                ):
                    raise BadSample(index, f"{type(error).__name__}: {error}") from error
                raise SampleFailure(f"the data set raised an exception while loading sample {index}.") from error
        return samples

    def _read_together(self, wanted: list[tuple[int, int]]) -> list[Any] | None:
        seed_generators(wanted[-1][1])  # The collate function then finds them as it would after the last sample.
        before = random_states()
        try:
            samples = self._data.__getitems__([index for index, _ in wanted])
        except StoreError:
            raise
        except Exception:
            return None  # Reading them singly names the sample at fault.
        if isinstance(samples, list) and len(samples) == len(wanted) and random_states() == before:
            return samples
        self._reads_together = False
        return None


def _can_read_together(data: object) -> bool:
    """A subclass that overrides only __getitem__ must not be bypassed, even inside a Subset."""
    owner = next((kind for kind in type(data).__mro__ if {"__getitem__", "__getitems__"} & vars(kind).keys()), None)
    if owner is None or not callable(vars(owner).get("__getitems__")):
        return False
    return not isinstance(data, Subset) or _can_read_together(data.dataset)


def seed_generators(seed: int) -> None:
    torch.default_generator.manual_seed(seed)
    seed_random_and_numpy(seed)
