"""Models such as a user hands to `fit` or to DDP."""

from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence, pad_sequence

from lockstep.accept.images import CLASSES, Classifier, synthetic_images
from lockstep.accept.workload import Loss, ReferenceModel, Scale, Workload

WORDS = 1000
LONGEST = 32
TABLE_ROWS = 100_000


class Cnn(Classifier):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.layers = nn.Sequential()
        for inputs, outputs in ((3, width), (width, 2 * width), (2 * width, 4 * width)):
            conv = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
            self.layers.extend([conv, nn.BatchNorm2d(outputs), nn.ReLU(), nn.MaxPool2d(2)])
        self.layers.extend([nn.Flatten(), nn.Dropout(0.2), nn.Linear(64 * width, CLASSES)])

    def logits(self, pixels: Tensor) -> Tensor:
        scores: Tensor = self.layers(pixels / 128 - 1)
        return scores


class LanguageModel(ReferenceModel):
    """Predicts each next word, with its embedding tied to its output layer. Word 0 is padding."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(WORDS, width)
        self.output = nn.Linear(width, WORDS)
        self.embedding.weight = self.output.weight

    def read(self, vectors: Tensor, lengths: list[int]) -> Tensor:
        raise NotImplementedError

    def forward(self, words: Tensor, lengths: list[int]) -> Loss:
        scores = self.output(self.read(self.embedding(words[:, :-1]), lengths))
        total = functional.cross_entropy(scores.flatten(0, 1), words[:, 1:].flatten(), ignore_index=0, reduction="sum")
        return total, sum(lengths)


class PackedLstm(LanguageModel):
    def __init__(self, width: int) -> None:
        super().__init__(width)
        self.lstm = nn.LSTM(width, width, num_layers=2)

    def read(self, vectors: Tensor, lengths: list[int]) -> Tensor:
        self.lstm.flatten_parameters()  # A common habit, which on a GPU moves the weights.
        packed = pack_padded_sequence(vectors, torch.tensor(lengths), batch_first=True, enforce_sorted=False)
        return pad_packed_sequence(self.lstm(packed)[0], batch_first=True)[0]


class Transformer(LanguageModel):
    def __init__(self, width: int) -> None:
        super().__init__(width)
        self.positions = nn.Parameter(torch.randn(LONGEST, width))
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(width, 4, 4 * width, 0, "gelu", batch_first=True) for _ in range(2)
        )

    def read(self, vectors: Tensor, lengths: list[int]) -> Tensor:
        x = vectors + self.positions[: vectors.shape[1]]
        future = nn.Transformer.generate_square_subsequent_mask(x.shape[1], x.device)
        for layer in self.layers:
            x = layer(x, future, is_causal=True)
        return x


class ClickModel(ReferenceModel):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.users = nn.Embedding(TABLE_ROWS, width, sparse=True)
        self.items = nn.EmbeddingBag(TABLE_ROWS, width, sparse=True)
        self.head = nn.Sequential(nn.Linear(2 * width, width), nn.Tanh(), nn.Linear(width, 1))
        for table in (self.users, self.items):
            nn.init.normal_(table.weight, std=0.1)

    def forward(self, users: Tensor, bags: Tensor, clicks: Tensor) -> Loss:
        scores = self.head(torch.cat([self.users(users), self.items(bags)], 1)).squeeze(1)
        return functional.binary_cross_entropy_with_logits(scores, clicks, reduction="sum"), len(clicks)


def pad(sentences: list[Tensor]) -> tuple[Tensor, list[int]]:
    return pad_sequence(sentences, batch_first=True), [len(words) - 1 for words in sentences]


def cnn(folder: Path, scale: Scale) -> Workload:
    each, width = scale.pick(32, 128), scale.pick(16, 64)
    samples = synthetic_images(folder, 2 * scale.workers * each, 32)
    return Workload(Cnn(width), samples, scale.workers * each, lr=0.016 / width, micro_batch=each)


def language_model(kind: type[LanguageModel], folder: Path, scale: Scale) -> Workload:
    batch, width = scale.workers * scale.pick(32, 64), scale.pick(64, 512)
    lengths = torch.randint(4, LONGEST, (2 * batch,)).tolist()
    sentences = [1 + (torch.rand(length) ** 3 * (WORDS - 1)).long() for length in lengths]
    return Workload(kind(width), sentences, batch, lr=3.2 / width, costs=lengths, collate=pad)


def click_model(folder: Path, scale: Scale) -> Workload:
    batch = scale.workers * scale.pick(256, 1024)
    ids = (torch.rand(2 * batch, 9) ** 4 * TABLE_ROWS).long()  # Skewed, so that workers share some rows.
    samples = list(zip(ids[:, 0], ids[:, 1:], (ids[:, 0] % 2).float(), strict=True))
    return Workload(ClickModel(scale.pick(32, 64)), samples, batch, lr=1, momentum=0)
