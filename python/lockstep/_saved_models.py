"""Between a run's folder and a module: the best weights, and the folder that `from_pretrained` loads."""

import os
import shutil
from pathlib import Path
from typing import TypeVar

import torch
from torch import nn

from lockstep import _core
from lockstep._fit_errors import Warn
from lockstep._fit_model import saved_tensors, tables_of

ModuleT = TypeVar("ModuleT", bound=nn.Module)

_MARK = ".lockstep"  # Tells our folder from one of the user's by the same name.


def load_best(model: ModuleT, out: str | os.PathLike[str]) -> ModuleT:
    """Gives `model` the weights of the best evaluation of the run in `out`, averaged if it had `ema`, and returns it.

    Raises:
        FileNotFoundError: The run has not been evaluated, or this host does not see its folder.
        ValueError: The checkpoint is damaged, or of another model. `model` is then unchanged.
    """
    best = Path(out, "checkpoints/best.safetensors")
    if not best.exists():
        raise FileNotFoundError(f"there is no {str(best)!r}; a run writes it once it has been evaluated")
    tensors: dict[str, torch.Tensor] = saved_tensors(model)
    tables = tables_of(model)
    tables.read_from(_core.load_checkpoint_into(os.fsencode(best), tensors, tables.widths))
    return model


def pretrained_folder(module: nn.Module, out: Path) -> Path | None:
    """Where a module that can save itself, as those of Transformers and PEFT can, is saved."""
    return out / "pretrained" if callable(getattr(module, "save_pretrained", None)) else None


def save_pretrained(module: nn.Module, folder: Path, warn: Warn) -> Path | None:
    """Returns the folder if it was written. A kill leaves the earlier folder, none, or the whole new one."""
    if folder.exists() and not (folder / _MARK).exists():
        warn(f"{str(folder)!r} was not written by Lockstep, so it is left as it is. Call save_pretrained yourself.")
        return None
    new, old = folder.with_name(".pretrained-new"), folder.with_name(".pretrained-old")
    for leftover in (new, old):
        shutil.rmtree(leftover, ignore_errors=True)
    if folder.exists():
        folder.rename(old)
    new.mkdir()
    try:
        module.save_pretrained(str(new))  # type: ignore[operator]
    except OSError:
        raise
    except Exception as error:  # It may want other arguments, or refuse this model. The weights are saved anyway.
        warn(f"there is no {str(folder)!r}, since the model's save_pretrained raised {type(error).__name__}: {error}")
    else:
        (new / _MARK).touch()
        new.rename(folder)
    for leftover in (new, old):
        shutil.rmtree(leftover, ignore_errors=True)
    return folder if folder.exists() else None
