"""`tacotron2` in PyTorch, with the textbook's loop for attention and autograd's gradients of it.

Its dropout cannot be turned off. So the masks are drawn in the order and the shapes in which `worker` draws them.
"""

import re
from collections.abc import Callable, Iterable
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence, pad_sequence

from lockstep.accept.speech import LETTERS, MELS, RATE, Norm, collate, log_mels, synthetic_clips
from lockstep.accept.workload import Loss, ReferenceModel, Scale, Workload

GAP = 2  # Half a kernel.
FILTERS, FILTER_SPAN = 32, 31


def _convolution(inputs: int, outputs: int) -> nn.Module:
    return nn.ModuleDict(
        {"conv": nn.Conv1d(inputs, outputs, 2 * GAP + 1, padding=GAP, bias=False), "norm": Norm(outputs)}
    )


def _convolve(
    layers: Iterable[tuple[nn.Module, Callable[[Tensor], Tensor]]], padded: Tensor, lengths: list[int]
) -> Tensor:
    """The sequences lie end to end, with a gap of zeros after each. BatchNorm sees the gaps too."""

    def concatenated(rows: Tensor) -> Tensor:
        return torch.cat([functional.pad(row[:n], (0, 0, 0, GAP)) for row, n in zip(rows, lengths, strict=True)]).T

    line, not_gap = concatenated(padded)[None], concatenated(torch.ones_like(padded[..., :1]))
    for layer, activation in layers:
        conv, norm = layer.children()
        line = activation(norm(conv(line))) * not_gap
    return pad_sequence(list(line[0].T.split_with_sizes([n + GAP for n in lengths])), batch_first=True)[:, :-GAP]


class Attention(nn.Module):
    def __init__(self, prenet: int, encoder: int, decoder: int, width: int) -> None:
        super().__init__()
        self.lstm = nn.LSTMCell(prenet + encoder, decoder)
        self.keys, self.query = nn.Linear(encoder, width, bias=False), nn.Linear(decoder, width, bias=False)
        self.filters = nn.Conv1d(2, FILTERS, FILTER_SPAN, padding=FILTER_SPAN // 2, bias=False)
        self.location, self.score = nn.Linear(FILTERS, width, bias=False), nn.Linear(width, 1, bias=False)

    def forward(self, inputs: Tensor, memory: Tensor, absent: Tensor) -> tuple[Tensor, ...]:
        """The contexts, the LSTM's outputs and the weights, each as [steps, clips, ...]."""
        kept = inputs.new_ones(*inputs.shape[:2], self.lstm.hidden_size)
        if self.training:
            kept.bernoulli_(0.9).div_(0.9)
        keys, context = self.keys(memory), torch.zeros_like(memory[:, 0])
        output = cell = torch.zeros_like(kept[0])
        weights = so_far = torch.zeros_like(memory[..., 0])
        steps = []
        for frame, mask in zip(inputs, kept, strict=True):
            output, cell = self.lstm(torch.cat([frame, context], 1), (output, cell))
            output = output * mask
            location = self.location(self.filters(torch.stack([weights, so_far], 1)).mT)
            scores = self.score(torch.tanh(keys + self.query(output)[:, None] + location)).squeeze(2)
            weights = scores.masked_fill(absent, -torch.inf).softmax(1)
            so_far = so_far + weights
            context = torch.bmm(weights[:, None], memory).squeeze(1)
            steps.append((context, output, weights))
        return tuple(torch.stack(part) for part in zip(*steps, strict=True))


class Tacotron2(ReferenceModel):
    mean: Tensor
    std: Tensor

    def __init__(self, encoder: int, attention: int, prenet: int, decoder: int, postnet: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.full([MELS], -4.0))
        self.register_buffer("std", torch.full([MELS], 1.5))
        self.embedding = nn.Embedding(1 + len(LETTERS), encoder)
        self.encoder = nn.ModuleList(_convolution(encoder, encoder) for _ in range(3))
        self.reader = nn.LSTM(encoder, encoder // 2, bidirectional=True)
        self.prenet = nn.ModuleList(nn.Linear(inputs, prenet, bias=False) for inputs in (MELS, prenet))
        self.attention = Attention(prenet, encoder, decoder, attention)
        both = encoder + decoder
        self.decoder = nn.ModuleDict(
            {"lstm": nn.LSTM(both, decoder), "frames": nn.Linear(both, MELS), "stop": nn.Linear(both, 1)}
        )
        widths = [MELS, *[postnet] * 4, MELS]
        self.postnet = nn.ModuleList(map(_convolution, widths, widths[1:]))

    def weights(self) -> dict[str, Tensor]:
        def stored(name: str) -> str:
            name = re.sub(r"reader\.(.*)_l0_reverse", r"encoder.leftward.\1", name)
            return name.replace("reader.", "encoder.rightward.").removesuffix("_l0")

        return {stored(name): tensor for name, tensor in super().weights().items()}

    def forward(self, frames: Tensor, frame_counts: list[int], letters: Tensor, letter_counts: list[int]) -> Loss:
        def shares(padded: Tensor, counts: list[int]) -> Tensor:
            """How far along its sequence each place is. Padding is past 1."""
            places = torch.arange(padded.shape[1], device=padded.device) + 0.5
            return places / torch.tensor(counts, device=padded.device)[:, None]

        in_sound, in_text = shares(frames, frame_counts), shares(letters, letter_counts)
        x = _convolve([(layer, torch.relu) for layer in self.encoder], self.embedding(letters), letter_counts)
        packed = pack_padded_sequence(x, torch.tensor(letter_counts), batch_first=True, enforce_sorted=False)
        memory = pad_packed_sequence(self.reader(packed)[0], batch_first=True)[0]

        target = (frames - self.mean) / self.std
        x = functional.pad(target[:, :-1], (0, 0, 1, 0)).transpose(0, 1).contiguous()
        for layer in self.prenet:
            x = functional.dropout(layer(x).relu(), 0.5, self.training)
        contexts, outputs, alignment = self.attention(x, memory, in_text > 1)
        outputs = functional.dropout(self.decoder["lstm"](torch.cat([contexts, outputs], 2))[0], 0.1, self.training)
        x = torch.cat([contexts, outputs], 2).transpose(0, 1)
        coarse, stops = self.decoder["frames"](x), self.decoder["stop"](x).squeeze(2)
        activations: list[Callable[[Tensor], Tensor]] = [*[torch.tanh] * 4, nn.Identity()]
        refined = coarse + _convolve(zip(self.postnet, activations, strict=True), coarse, frame_counts)

        present = in_sound < 1
        last = functional.one_hot(present.sum(1) - 1, present.shape[1]).float()
        off_diagonal = 1 - torch.exp(-((in_sound[:, :, None] - in_text[:, None]) ** 2) / (2 * 0.2**2))
        by_frame = ((coarse - target) ** 2 + (refined - target) ** 2).mean(2)
        by_frame = by_frame + functional.binary_cross_entropy_with_logits(stops, last, 1 + 4 * last, reduction="none")
        by_frame = by_frame + (alignment.transpose(0, 1) * off_diagonal).sum(2)
        return (by_frame * present).sum(), sum(frame_counts)


def tacotron2(folder: Path, scale: Scale) -> Workload:
    each = scale.pick(8, 16)
    batch = scale.workers * each
    clips = [
        (log_mels(sound, RATE, MELS, 1024, 1024, 256, power=1), functional.pad(letters, (0, 1)))  # 0 ends a text.
        for sound, letters in synthetic_clips(folder, 2 * batch)
    ]
    usual = {"encoder": 512, "attention": 128, "prenet": 256, "decoder": 1024, "postnet": 512}
    widths = {name: scale.pick(width // 8, width) for name, width in usual.items()}
    flags = {"model": "tacotron2", "data": folder / "train.csv", "sample_rate": RATE, "dropout": 0, **widths}
    costs = [len(frames) for frames, _ in clips]
    model = Tacotron2(**widths)
    lr = 2.5 / widths["decoder"]
    return Workload(model, clips, batch, lr, micro_batch=each, costs=costs, collate=collate, built_in=flags)
