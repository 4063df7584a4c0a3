"""What the two speech models share: made-up clips, mel filters, and a BatchNorm."""

import math
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from lockstep.accept.files import read_wav, write_wav

RATE = 16000
MELS = 80
LETTERS = "abcdefgh"  # Numbered from 1.


def synthetic_clips(folder: Path, count: int) -> list[tuple[Tensor, Tensor]]:
    """The sound and the letters of clips in which each letter is a tone. They are listed in train.csv."""
    clips, rows = [], ["path,transcript"]
    times = torch.arange(RATE // 12) / RATE
    for number in range(count):
        letters = 1 + (torch.randperm(len(LETTERS))[: len(LETTERS) - number % 5])
        tones = torch.sin(2 * math.pi * 400 * letters[:, None] * times).flatten()
        write_wav(path := folder / f"{number}.wav", 0.5 * tones + 0.02 * torch.randn_like(tones), RATE)
        clips.append((read_wav(path), letters))
        rows.append(f"{path.name},{''.join(LETTERS[letter - 1] for letter in letters.tolist())}")
    (folder / "train.csv").write_text("\n".join(rows) + "\n")
    return clips


def log_mels(sound: Tensor, rate: int, mels: int, fft: int, window: int, hop: int, power: int) -> Tensor:
    """As [frames, mels], by Slaney's filters."""
    per_log = 27 / math.log(6.4)
    scale = torch.linspace(0, 15 + per_log * math.log(rate / 2000), mels + 2, dtype=torch.double)
    edges = torch.where(scale < 15, scale * 1000 / 15, 1000 * ((scale - 15) / per_log).exp())
    low, peak, high = edges.unfold(0, mels, 1)
    hz = torch.arange(fft // 2 + 1)[:, None] * rate / fft
    filters = torch.minimum((hz - low) / (peak - low), (high - hz) / (high - peak)).relu() * 2 / (high - low)
    hann = torch.hann_window(window, dtype=torch.double)
    spectra = torch.stft(sound.double(), fft, hop, window, hann, return_complex=True)
    return spectra.abs().T.pow(power).mm(filters).log().float()


def collate(clips: list[tuple[Tensor, Tensor]]) -> tuple[Tensor, list[int], Tensor, list[int]]:
    """Padded frames and their counts, then padded letters and theirs."""
    frames, letters = map(list, zip(*clips, strict=True))
    return pad_sequence(frames, True), list(map(len, frames)), pad_sequence(letters, True), list(map(len, letters))


class Norm(nn.Module):
    """`BatchNorm1d` without its count of batches, which these models do not keep."""

    running_mean: Tensor
    running_var: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.weight, self.bias = nn.Parameter(torch.ones(channels)), nn.Parameter(torch.zeros(channels))
        self.register_buffer("running_mean", torch.zeros(channels))
        self.register_buffer("running_var", torch.ones(channels))

    def forward(self, x: Tensor) -> Tensor:
        return functional.batch_norm(x, self.running_mean, self.running_var, self.weight, self.bias, self.training)
