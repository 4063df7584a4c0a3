"""Which samples a step takes, and what seeds its dropout: a port of worker/plan/, for the default seed.

BatchNorm and dropout make a model's gradient depend on both, so the PyTorch loop has to follow them.
"""

from lockstep.accept.workload import Workload

SEED = 0
_ORDER, _MICRO_BATCH = 1, 3
_GAMMA = 0x9E3779B97F4A7C15
_WORD = 2**64


def _scramble(value: int) -> int:
    value %= _WORD
    value = (value ^ value >> 30) * 0xBF58476D1CE4E5B9 % _WORD
    value = (value ^ value >> 27) * 0x94D049BB133111EB % _WORD
    return value ^ value >> 31


def _derive(*labels: int) -> int:
    seed = SEED
    for label in labels:
        seed = _scramble(_scramble(seed + _GAMMA) ^ label)
    return seed


def _shuffled(position: int, size: int, key: int) -> int:
    bits = max(3, (size.bit_length() + 1) // 2)
    while True:
        left, right = position >> bits, position % (1 << bits)
        for turn in range(1, 7):
            left, right = right, left ^ _scramble(key + turn * _GAMMA + right) % (1 << bits)
        position = left << bits | right
        if position < size:
            return position


def passes(work: Workload, step: int) -> list[tuple[list[int], int]]:
    """The samples and the seed of each micro-batch. Steps count from 1, and the data is a whole number of batches."""
    size = len(work.samples)
    epoch, start = divmod((step - 1) * work.batch, size)
    key = _scramble(_derive(_ORDER, epoch + 1))
    chosen = [_shuffled(position, size, key) for position in range(start, start + work.batch)]
    if work.costs:
        chosen.sort(key=work.costs.__getitem__, reverse=True)
    each = work.micro_batch or work.batch
    return [(chosen[at : at + each], _derive(_MICRO_BATCH, step, at, 0)) for at in range(0, work.batch, each)]
