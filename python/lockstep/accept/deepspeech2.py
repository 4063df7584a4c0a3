"""`deepspeech2` in PyTorch, with two convolutions and no dropout."""

import math
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from lockstep.accept.speech import LETTERS, MELS, RATE, Norm, collate, log_mels, synthetic_clips
from lockstep.accept.workload import Loss, ReferenceModel, Scale, Workload


def features(sound: Tensor, rate: int, mels: int) -> Tensor:
    window = rate // 50
    x = log_mels(sound, rate, mels, 1 << (window - 1).bit_length(), window, window // 2, power=2)
    x = x.clamp(min=x.max() - 8 * math.log(10))
    return (x - x.mean()) / x.std(correction=0)


class DeepSpeech2(ReferenceModel):
    def __init__(self, mels: int, channels: int, layers: int, hidden: int, letters: int) -> None:
        super().__init__()
        first = nn.Conv2d(1, channels, (41, 11), (2, 2), (20, 5), bias=False)
        self.conv = nn.ModuleList([first, nn.Conv2d(channels, channels, (21, 11), (2, 1), (10, 5), bias=False)])
        self.conv_norm = nn.ModuleList(Norm(channels) for _ in self.conv)
        widths = [channels * mels // 4] + [hidden] * (layers - 1)
        self.rnn = nn.ModuleList(nn.GRU(width, hidden, bidirectional=True) for width in widths)
        self.rnn_norm = nn.ModuleList(Norm(hidden) for _ in widths)
        self.output = nn.Linear(hidden, 1 + letters)

    def scores(self, frames: Tensor, counts: list[int]) -> tuple[Tensor, Tensor]:
        """As [time, clips, classes], with each clip's length. Packing keeps the padding out of the statistics."""
        lengths = torch.tensor([(count + 1) // 2 for count in counts])
        x = frames[..., None]  # [clips, time, bands, channels]
        for conv, norm in zip(self.conv, self.conv_norm, strict=True):
            packed = pack_padded_sequence(conv(x.transpose(1, 3)).transpose(1, 3), lengths, True, enforce_sorted=False)
            packed = packed._replace(data=norm(packed.data.flatten(0, 1)).clamp(0, 20).view(packed.data.shape))
            x = pad_packed_sequence(packed, batch_first=True)[0]
        rows = packed.data.flatten(1)
        for rnn, norm in zip(self.rnn, self.rnn_norm, strict=True):
            rows = norm(sum(rnn(packed._replace(data=rows))[0].data.chunk(2, dim=1)))
        return pad_packed_sequence(packed._replace(data=self.output(rows).log_softmax(1)))

    def forward(self, frames: Tensor, frame_counts: list[int], letters: Tensor, letter_counts: list[int]) -> Loss:
        scores, lengths = self.scores(frames, frame_counts)
        total = functional.ctc_loss(scores, letters, lengths, torch.tensor(letter_counts), reduction="sum")
        return total, sum(letter_counts)


def deepspeech2(folder: Path, scale: Scale) -> Workload:
    each, channels, layers, hidden = scale.pick(8, 16), scale.pick(4, 32), scale.pick(2, 5), scale.pick(64, 800)
    batch = scale.workers * each
    clips = [(features(sound, RATE, MELS), letters) for sound, letters in synthetic_clips(folder, 2 * batch)]
    flags = {"model": "deepspeech2", "data": folder / "train.csv", "conv_channels": channels, "rnn_layers": layers}
    flags |= {"hidden": hidden, "dropout": 0, "time_warp": 0, "frequency_masks": 0, "time_masks": 0}
    model = DeepSpeech2(MELS, channels, layers, hidden, len(LETTERS))
    costs = [len(frames) for frames, _ in clips]
    return Workload(model, clips, batch, lr=3e-5, micro_batch=each, costs=costs, collate=collate, built_in=flags)
