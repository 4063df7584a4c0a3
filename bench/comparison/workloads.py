"""The made-up data and the settings that Lockstep and DDP both train on."""

from pathlib import Path

import numpy as np
import numpy.typing as npt

CNN_RATE = 1e-4
TWO_TOWER_RATE = 0.05
DIM = 64
HISTORY = 32


def image_records() -> npt.NDArray[np.uint8]:
    """CIFAR-10 records of noise: a label, then the pixels."""
    records = np.random.default_rng(0).integers(0, 256, (4096, 3073), dtype=np.uint8)
    records[:, 0] %= 10
    return records


def interactions(rows: int) -> tuple[npt.NDArray[np.int32], npt.NDArray[np.int32]]:
    """Users from all over their table, and 64 items for each, in which the kth item has the frequency 1/k."""
    generator = np.random.default_rng(0)
    users = generator.choice(rows, 1 << 15, replace=False)
    by_popularity = np.minimum(np.exp(generator.random((len(users), 64)) * np.log1p(rows)).astype(np.int64), rows) - 1
    return users.astype(np.int32), generator.permutation(rows)[by_popularity].astype(np.int32)


def cnn_flags(folder: Path) -> list[str]:
    """Writes the data into `folder`, and returns the flags that make `worker` do what the DDP peer does."""
    image_records().tofile(data := folder / "data_batch_1.bin")
    return [f"--data={data}", f"--lr={CNN_RATE}", "--weight-decay=0.01", "--ema=0", "--no-flip", "--shift=0"]


def two_tower_flags(folder: Path, rows: int) -> list[str]:
    users, items = interactions(rows)
    np.stack(np.broadcast_arrays(users[:, None], items), axis=-1).tofile(data := folder / f"pairs-{rows}")
    sizes = [f"--rows={rows}", f"--dim={DIM}", f"--history={HISTORY}"]
    return [f"--data={data}", *sizes, "--optimizer=adagrad", f"--lr={TWO_TOWER_RATE}", "--weight-decay=0", "--ema=0"]
