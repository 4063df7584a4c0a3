"""Batch inference, spread over the workers of a job."""

import contextlib
import pickle
from collections import deque
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Literal, TypeVar

import torch
from torch import nn
from torch.utils.data import default_collate

from lockstep import _core
from lockstep._fit_batches import Field, unpack_on
from lockstep._fit_collate import Collate
from lockstep._fit_data import describe_data, hash_of_values
from lockstep._fit_errors import Failed, InputError
from lockstep._fit_loaders import Loaders
from lockstep._fit_model import moved, tables_of
from lockstep._fit_process_state import preserving_process_state
from lockstep._fit_types import MapStyleData
from lockstep._worker import as_keywords, this_worker

ModuleT = TypeVar("ModuleT", bound=nn.Module)

_BATCHES_IN_A_ROUND = 8  # For each worker.


def predict(
    model: ModuleT,
    data: MapStyleData,
    function: Callable[[ModuleT, Any], Any],
    *,
    collate: Collate = default_collate,
    on_host: Collection[Field] = (),
    batch: int = 128,
    device: Literal["auto", "cpu", "cuda"] = "auto",
    threads: int | Literal["auto"] = "auto",
    loader_threads: int | Literal["auto"] = "auto",
    coordinator: str | None = None,
) -> Any:
    """Applies `function(model, batch)` to all of `data`, in evaluation mode. Every rank makes the same call.

    `function` returns a tensor with a row for each sample, a list with an item for each, or a tuple or dict of those.
    Every rank gets the same structure for the whole set, in its order and on the CPU. `batch` is the size of one pass,
    so the result does not depend on the number of workers. The other parameters are as for `fit`.

    Raises:
        Failed: The job failed, and has said why.
    """
    shares: list[_Share] = []
    keywords = {"batch": batch, "device": device, "threads": threads, "loader_threads": loader_threads}
    with contextlib.ExitStack() as stack:
        loaders = stack.enter_context(Loaders([data], collate, on_host))
        stack.enter_context(preserving_process_state())
        stack.enter_context(torch.no_grad())
        for part in model.modules():
            stack.callback(setattr, part, "training", part.training)

        def make_share(*place: Any) -> _Share:
            shares.append(_Share(model, data, function, *place))
            return shares[0]

        keywords_as_text = as_keywords({**keywords, "coordinator": coordinator, "max_bad_share": 0})
        status = this_worker().predict(keywords_as_text, loaders.socket.fileno(), make_share)
    if status != 0:
        raise Failed(status)
    return _joined(shares[0].results)


class _Share:
    """One worker's part, as python/src/fit/inference.h describes it. Rounds take the batches in order."""

    def __init__(
        self,
        model: nn.Module,
        data: MapStyleData,
        function: Callable[[Any, Any], Any],
        pool: _core.LoaderPool,
        loaders: int,
        batch: int,
        rank: int,
        workers: int,
        device: str,
    ) -> None:
        described = describe_data("data", data, 0, pool, lambda _: None)
        self._model = moved(model, device).eval()
        weights = hash_of_values([*model.parameters(), *model.buffers(), torch.tensor(tables_of(model).row_counts())])
        self.description = f"{described.size} samples ({described.fingerprint:x}) with the weights {weights:x}"
        self._function, self._pool, self._loaders, self._device = function, pool, loaders, device
        self._size, self._batch, self._rank, self._workers = described.size, batch, rank, workers
        self._turn = batch * max(_BATCHES_IN_A_ROUND, 4 * loaders)
        self._turn = min(self._turn, batch * -(-described.size // (batch * workers)))
        self.rounds = -(-described.size // (self._turn * workers))
        self.results: list[Any] = []

    def run(self, number: int) -> bytes:
        first = (number * self._workers + self._rank) * self._turn
        starts = deque(range(first, min(first + self._turn, self._size), self._batch))
        results = []
        with ThreadPoolExecutor(self._loaders) as threads:
            ahead = deque(threads.submit(self._load, starts.popleft()) for _ in range(min(len(starts), self._loaders)))
            while ahead:
                packed = ahead.popleft().result()
                if starts:
                    ahead.append(threads.submit(self._load, starts.popleft()))
                batch, indices = unpack_on(self._device, packed)
                torch.manual_seed(indices[0])
                results.append(_on_host(self._function(self._model, batch), len(indices)))
        return pickle.dumps(results)

    def take(self, results: bytes) -> None:
        self.results += pickle.loads(results)

    def _load(self, first: int) -> list[torch.Tensor]:
        return self._pool.load(0, [(index, index) for index in range(first, min(first + self._batch, self._size))])


def _on_host(result: Any, samples: int) -> Any:
    if isinstance(result, Mapping):
        return {key: _on_host(value, samples) for key, value in result.items()}
    if isinstance(result, tuple):
        return tuple(_on_host(each, samples) for each in result)
    if isinstance(result, torch.Tensor) and result.shape[:1] == (samples,):
        return result.detach().to("cpu", copy=True)
    if isinstance(result, list) and len(result) == samples:
        return [each.detach().to("cpu", copy=True) if isinstance(each, torch.Tensor) else each for each in result]
    found = f"of shape {list(result.shape)}" if isinstance(result, torch.Tensor) else f"a {type(result).__name__}"
    raise InputError(
        f"`function` returned something {found} for {samples} samples. Return a tensor with a row for each, a list "
        "with an item for each, or a tuple or dict of those."
    )


def _joined(parts: list[Any]) -> Any:
    if isinstance(parts[0], dict):
        return {key: _joined([part[key] for part in parts]) for key in parts[0]}
    if isinstance(parts[0], tuple):
        return tuple(_joined(list(column)) for column in zip(*parts, strict=True))
    if isinstance(parts[0], torch.Tensor) and len({part.shape[1:] for part in parts}) == 1:
        return torch.cat(parts)
    return [row for part in parts for row in part]  # Batches may be padded to unequal lengths.
