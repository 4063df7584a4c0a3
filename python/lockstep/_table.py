"""An embedding table that is split among the workers."""

import uuid
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from lockstep import _core
from lockstep._fit_batches import Field, field_of, leaves
from lockstep._fit_errors import InputError
from lockstep._fit_types import OptimizerName

_SAVED = ("ids", "weight", "first_values")


class Table(nn.Module):
    """An embedding in which any 64-bit id has a row of its own. `fit` splits the rows among the workers.

    A row takes memory from its first update. Until then it has uniform values within `bound`, which depend on the run's
    seed, the table's name in the model and the id. After `fit`, the table reads its rows from the run's folder.

    Args:
        dim: The length of a row.
        ids: Where a batch has the ids that will be looked up: a key, position or attribute, a list of those, or a
            function of the batch that gives tensors. Their rows are fetched before forward.
        bound: Of a new row's values.
        optimizer: With `lr`, these replace the run's for this table. A script with its own optimizer must give both.
        lr: The peak rate, which follows the built-in schedule.
    """

    def __init__(
        self,
        dim: int,
        ids: Field | Sequence[Field] | Callable[[Any], Any],
        *,
        bound: float = 0.05,
        optimizer: OptimizerName | None = None,
        lr: float | None = None,
    ) -> None:
        super().__init__()
        self.dim, self.ids, self.bound, self.optimizer, self.lr = dim, ids, bound, optimizer, lr
        # It has no elements. Through it, `to` and `requires_grad_` reach the table as they do any other layer.
        self.anchor = nn.Parameter(torch.empty(0))
        self._origin = uuid.uuid4()  # A copy has it too, and so gets the same first values.
        self._filled_by: list[str] | None = None
        self._newer_rows_in: Path | None = None
        self._read_from(None)

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def forward(self, ids: Tensor) -> Tensor:
        rows, positions = self._find(ids)
        return functional.embedding(positions, rows, sparse=True).to(self.anchor.dtype)

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def bag(
        self,
        ids: Tensor,
        offsets: Tensor | None = None,
        mode: Literal["sum", "mean"] = "mean",
        per_sample_weights: Tensor | None = None,
    ) -> Tensor:
        """Like `nn.EmbeddingBag`: a row for each bag that `offsets` starts, or for each row of a matrix of ids."""
        if mode not in ("sum", "mean"):
            raise ValueError(f'`mode` must be "sum" or "mean", not {mode!r}')
        rows, positions = self._find(ids)
        offsets = None if offsets is None else offsets.to(positions)
        weights = None if per_sample_weights is None else per_sample_weights.to(rows)
        bags = functional.embedding_bag(positions, rows, offsets, mode=mode, sparse=True, per_sample_weights=weights)
        return bags.to(self.anchor.dtype)

    def extra_repr(self) -> str:
        return str(self.dim)

    def _find(self, ids: Tensor) -> tuple[Tensor, Tensor]:
        if not self._is_with_trainer:
            self._require_rows()
        try:
            rows, positions = self._native.find(ids)
        except ValueError as error:
            raise (InputError(error) if self._is_with_trainer else error) from None
        if rows.requires_grad:
            self._newer_rows_in = self._out
        if not self.anchor.requires_grad:
            rows = rows.detach()
        elif self._is_with_trainer and not rows.requires_grad:
            rows = rows.detach().requires_grad_(torch.is_grad_enabled())  # A metric may differentiate the output.
        return rows.to(self.anchor.device), positions.to(self.anchor.device)

    def _declared_in(self, batch: Any, name: str) -> Tensor:
        if callable(self.ids):
            found = self.ids(batch)
        else:
            fields = [self.ids] if isinstance(self.ids, Field) else self.ids
            found = [field_of(batch, field, f"`ids` of the table {name!r}") for field in fields]
        parts = [torch.as_tensor(each) for each in leaves(found)]
        if wrong := [each.dtype for each in parts if each.is_floating_point() or each.dtype == torch.bool]:
            raise InputError(
                f"the table {name!r} has ids of type {wrong[0]}. Give integers: a float cannot hold every id."
            )
        return torch.cat([torch.empty(0, dtype=torch.int64), *(each.flatten().long() for each in parts)])

    def _make_native(self, name: str = "", tables_after: int = 0, copy_of: str = "") -> _core.Table:
        self._is_with_trainer = bool(name)
        self._native = _core.Table(
            name, self.dim, self.bound, self.optimizer, self.lr, tables_after, self._saved, copy_of
        )
        return self._native

    def _read_from(self, saved: _core.SavedTable | None) -> None:
        self._saved = saved
        self._out: Path | None = None
        self._newer_rows_in = None
        self._make_native()

    def _require_rows(self, error: type[Exception] = RuntimeError) -> None:
        if self._newer_rows_in:
            raise error(
                f"this Table's rows are in the checkpoints of {str(self._newer_rows_in)!r}, whose run ended without "
                "handing them back. Continue that run, or load others with load_best or load_state_dict."
            )

    def _tensors(self) -> list[Tensor]:
        if self._is_with_trainer:
            raise RuntimeError(
                "a Table's rows are split among the workers until `fit` returns, so it cannot be saved or copied. "
                "The run's checkpoints have them."
            )
        self._require_rows()
        return [] if self._saved is None else self._saved.tensors()

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        destination.update({prefix + name: tensor for name, tensor in zip(_SAVED, self._tensors(), strict=False)})

    def _load_from_state_dict(self, state: Any, prefix: str, metadata: Any, strict: bool, *lists: list[str]) -> None:
        missing, _, errors = lists
        if self._is_with_trainer:
            errors.append(f"the table {prefix[:-1]!r} is being trained. Start a run from other rows with `init`.")
        elif absent := [prefix + name for name in _SAVED if prefix + name not in state]:
            # A table that was never trained has none of them, and a shared one has them under one of its names.
            needs_them = (self._saved is not None or self._newer_rows_in) and self._filled_by is not errors
            missing += absent if needs_them or len(absent) < len(_SAVED) else []
        elif state[prefix + "weight"].shape[1:] != (self.dim,):
            errors.append(
                f"{prefix}weight has the shape {list(state[prefix + 'weight'].shape)}, not rows of {self.dim}"
            )
        else:
            self._read_from(_core.SavedTable(*(state.pop(prefix + name) for name in _SAVED)))
            self._filled_by = errors  # Each call of load_state_dict has a list of its own.
        super()._load_from_state_dict(state, prefix, metadata, strict, *lists)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_saved": self._tensors(), "_native": None}  # type: ignore[no-untyped-call]

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        self._read_from(_core.SavedTable(*state["_saved"]) if state["_saved"] else None)


class Tables:
    """The tables of a module, by their names in a checkpoint."""

    def __init__(self, parts: Mapping[str, nn.Module]) -> None:
        self._named = {name: part for name, part in parts.items() if isinstance(part, Table)}
        self._versions: dict[str, int] = {}
        self.widths = {name: table.dim for name, table in self._named.items()}

    def declared_in(self, batch: Any) -> list[Tensor]:
        return [table._declared_in(batch, name) for name, table in self._named.items()]

    def hand_to_trainer(self, out: Path) -> list[_core.Table]:
        if "" in self._named:
            raise InputError("the model is a Table itself, which has no name to be saved under. Put it in a module.")
        natives = []
        originals: dict[uuid.UUID, str] = {}
        for place, (name, table) in enumerate(self._named.items(), 1):
            if table._newer_rows_in != out:
                table._require_rows(InputError)
            table._out, table.anchor.grad = out, None
            self._versions[name] = table.anchor._version
            natives.append(
                table._make_native(name, len(self._named) - place, originals.setdefault(table._origin, name))
            )
        return natives

    def require_anchors_unused(self) -> None:
        for name, table in self._named.items():
            anchor = table.anchor
            if anchor.grad is not None or anchor._backward_hooks or anchor._version != self._versions[name]:
                raise InputError(
                    f"a penalty, a hook or a write goes through the parameters of the table {name!r}, which does not "
                    "reach its rows. Leave out parameters with no elements; `weight_decay` and `clip_norm` reach rows."
                )

    def close(self) -> None:
        """Takes back those that the trainer still has."""
        for table in self._named.values():
            if table._is_with_trainer:
                table._make_native()

    def read_from(self, saved: Mapping[str, _core.SavedTable]) -> None:
        for name, table in self._named.items():
            table._read_from(saved[name])

    def row_counts(self) -> list[int]:
        return [0 if table._saved is None else len(table._saved) for table in self._named.values()]
