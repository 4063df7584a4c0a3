"""Converts what a loss or a metric returns into the sums and weights that the trainer reduces."""

import io
import numbers
import re
from collections.abc import Callable, Mapping
from typing import Any

import torch

from lockstep._fit_errors import InputError, Warn
from lockstep._fit_types import Gather, Sum

_NOT_A_MEAN = re.compile(
    r"f1|(?<![a-z])(auc|auroc|mcc|ppl|r2|rmse)(?![a-z])|average.precision|pearson|perplexity|spearman", re.I
)


def as_sum(measure: object, samples: int, what: str) -> tuple[torch.Tensor | float, torch.Tensor | float]:
    """Returns (total, weight). A weight on a GPU stays a tensor, since reading it would make the host wait."""
    value, weight = measure if isinstance(measure, Sum) else (measure, samples)
    total: torch.Tensor | float
    if isinstance(value, torch.Tensor) and value.numel() == 1:
        total = value.reshape(()).to(torch.promote_types(value.dtype, torch.float32))
    elif isinstance(value, numbers.Real):
        total = float(value)
    else:
        found = f"of shape {list(value.shape)}" if isinstance(value, torch.Tensor) else f"a {type(value).__name__}"
        raise InputError(f"{what} is {found}. Return the mean over the samples, or lockstep.Sum(total, weight).")
    on_gpu = isinstance(weight, torch.Tensor) and not weight.is_cpu
    weight = weight.detach().reshape(()) if isinstance(weight, torch.Tensor) and on_gpu else float(weight)
    return (total if isinstance(measure, Sum) else total * samples), weight


def require_names(measures: object, what: str) -> None:
    if not isinstance(measures, Mapping) or not all(isinstance(k, str) and k.isprintable() and k for k in measures):
        raise InputError(f"{what} must be a dict from names to numbers")


class Metrics:
    """Turns each metric into a sum and a weight, and keeps each `Gather`'s tensors until all ranks' have arrived."""

    def __init__(self, warn: Warn) -> None:
        self._warn = warn
        self._seen: set[str] = set()
        self._functions: dict[str, Callable[..., Any]] = {}
        self._kept = b""

    def sums(self, measures: Mapping[str, object], indices: list[int]) -> dict[str, tuple[float, float]]:
        sums: dict[str, tuple[float, float]] = {}
        gathered = {}
        for name, measure in measures.items():
            if isinstance(measure, Gather):
                self._functions[name] = measure.function
                gathered[name] = _on_host(name, measure)
                sums[name] = (0, 0)  # Tells the trainer the name. The value comes from measure_gathered.
                continue
            if name not in self._seen and not isinstance(measure, Sum) and _NOT_A_MEAN.search(name):
                self._warn(
                    f"the metric {name!r} is a bare number, so it is averaged over chunks, which is not its "
                    "value on the whole set. Return lockstep.Gather(function, scores, labels) for that."
                )
            self._seen.add(name)
            total, weight = map(float, as_sum(measure, len(indices), f"the metric {name!r}"))
            sums[name] = (total if weight else 0, weight)
        if gathered:
            torch.save((indices, gathered), file := io.BytesIO())
            self._kept = file.getvalue()
        return sums

    def take_gathered(self) -> bytes:
        kept, self._kept = self._kept, b""
        return kept

    def measure_gathered(self, parts: list[bytes]) -> dict[str, float]:
        """Evaluation sorts samples by cost, so tensors with a row for each sample go back into the data set's order."""
        chunks = [torch.load(io.BytesIO(part), weights_only=True) for part in parts]
        names = chunks[0][1].keys()
        if any(gathered.keys() != names for _, gathered in chunks):
            raise InputError(
                "`metrics` must return each of its Gather metrics for every batch, if need be with no rows"
            )
        order = torch.tensor([index for indices, _ in chunks for index in indices], device="cpu").argsort()
        values = {}
        for name in names:
            function = self._functions[name]
            columns = list(zip(*(gathered[name] for _, gathered in chunks), strict=True))
            by_sample = all(
                len(part) == len(indices)
                for column in columns
                for part, (indices, _) in zip(column, chunks, strict=True)
            )
            values[name] = float(
                function(*(torch.cat(column)[order] if by_sample else torch.cat(column) for column in columns))
            )
        return values


def _on_host(name: str, gather: Gather) -> list[torch.Tensor]:
    if not gather.tensors or not all(isinstance(each, torch.Tensor) and each.dim() > 0 for each in gather.tensors):
        raise InputError(
            f"the metric {name!r} must gather tensors that have rows, as in Gather(function, scores, labels)"
        )
    # The copy keeps torch.save from writing the whole storage behind a view.
    # NumPy, and so scikit-learn, has no bf16.
    return [
        each.detach().to("cpu", torch.float32 if each.dtype == torch.bfloat16 else each.dtype, copy=True)
        for each in gather.tensors
    ]
