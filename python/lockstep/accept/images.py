"""`cifar-cnn` and the ResNets in PyTorch, and images for them."""

from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

from lockstep.accept.files import write_idx
from lockstep.accept.workload import Loss, ReferenceModel, Scale, Workload

CLASSES = 10


class Classifier(ReferenceModel):
    def logits(self, pixels: Tensor) -> Tensor:
        """`pixels` is bytes, as [images, channels, height, width]."""
        raise NotImplementedError

    def forward(self, pixels: Tensor, labels: Tensor) -> Loss:
        return functional.cross_entropy(self.logits(pixels), labels, reduction="sum"), len(labels)


class CifarCnn(Classifier):
    mean: Tensor
    std: Tensor

    def __init__(self, channels: int = 3, side: int = 32, classes: int = CLASSES) -> None:
        super().__init__()
        self.register_buffer("mean", torch.full([channels], 90.0))
        self.register_buffer("std", torch.full([channels], 60.0))
        self.conv1, self.conv2 = nn.Conv2d(channels, 64, 5, padding=2), nn.Conv2d(64, 64, 5, padding=2)
        self.fc1 = nn.Linear(64 * (side // 4) ** 2, 384)
        self.fc2 = nn.Linear(384, 192)
        self.fc3 = nn.Linear(192, classes)

    def logits(self, pixels: Tensor) -> Tensor:
        x = (pixels - self.mean[:, None, None]) / self.std[:, None, None]
        for conv in (self.conv1, self.conv2):
            x = functional.max_pool2d(conv(x).relu(), 3, 2, 1)
        scores: Tensor = self.fc3(self.fc2(self.fc1(x.flatten(1)).relu()).relu())
        return scores


def _convolution(inputs: int, outputs: int, side: int, stride: int) -> tuple[nn.Conv2d, nn.BatchNorm2d]:
    return nn.Conv2d(inputs, outputs, side, stride, side // 2, bias=False), nn.BatchNorm2d(outputs)


class Block(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int, bottleneck: bool) -> None:
        super().__init__()
        shapes = [(width, 3, stride), (width, 3, 1)]
        if bottleneck:
            shapes = [(width, 1, 1), (width, 3, stride), (4 * width, 1, 1)]
        self.units, self.outputs = [], inputs
        for number, shape in enumerate(shapes, 1):
            conv, norm = _convolution(self.outputs, *shape)
            self.add_module(f"conv{number}", conv)
            self.add_module(f"bn{number}", norm)
            self.units.append((conv, norm))
            self.outputs = conv.out_channels
            # With a scale of 1, the block would magnify rounding errors until they hide its own update.
            nn.init.constant_(norm.weight, 0.1)
        same_shape = stride == 1 and inputs == self.outputs
        self.downsample = nn.Identity() if same_shape else nn.Sequential(*_convolution(inputs, self.outputs, 1, stride))

    def forward(self, x: Tensor) -> Tensor:
        y = x
        for number, (conv, norm) in enumerate(self.units):
            y = norm(conv(y.relu() if number else y))
        return functional.relu(y + self.downsample(x))


class ResNet(Classifier):
    mean: Tensor
    std: Tensor

    def __init__(self, depth: int, width: int, large_stem: bool) -> None:
        super().__init__()
        self.register_buffer("mean", 255 * torch.tensor([0.485, 0.456, 0.406]).view(3, 1, 1), persistent=False)
        self.register_buffer("std", 255 * torch.tensor([0.229, 0.224, 0.225]).view(3, 1, 1), persistent=False)
        self.conv1, self.bn1 = _convolution(3, width, 7, 2) if large_stem else _convolution(3, width, 3, 1)
        self.maxpool = nn.MaxPool2d(3, 2, 1) if large_stem else nn.Identity()
        self.blocks, features = [], width
        for layer, count in enumerate({18: (2, 2, 2, 2), 50: (3, 4, 6, 3)}[depth]):
            for number in range(count):
                self.blocks.append(Block(features, width << layer, 2 if layer and not number else 1, depth == 50))
                features = self.blocks[-1].outputs
            self.add_module(f"layer{layer + 1}", nn.Sequential(*self.blocks[-count:]))
        self.fc = nn.Linear(features, CLASSES)

    def logits(self, pixels: Tensor) -> Tensor:
        x = self.maxpool(self.bn1(self.conv1((pixels - self.mean) / self.std)).relu())
        for block in self.blocks:
            x = block(x)
        scores: Tensor = self.fc(x.mean((2, 3)))
        return scores


def synthetic_images(folder: Path, count: int, side: int) -> list[tuple[Tensor, int]]:
    """Noise, with a tint that gives the class away. They are also written as IDX files."""
    labels = torch.arange(count) % CLASSES
    tints = torch.randint(128, (CLASSES, 3, 1, 1), dtype=torch.uint8)
    pixels = torch.randint(128, (count, 3, side, side), dtype=torch.uint8) + tints[labels]
    write_idx(folder / "train-images-idx3-ubyte", pixels.permute(0, 2, 3, 1))
    write_idx(folder / "train-labels-idx1-ubyte", labels)
    return list(zip(pixels, labels.tolist(), strict=True))


def cifar_cnn(folder: Path, scale: Scale, batch: int = 0) -> Workload:
    batch = batch or scale.workers * scale.pick(16, 256)
    flags = {"model": "cifar-cnn", "data": folder / "train-images-idx3-ubyte"}
    samples = synthetic_images(folder, 2 * batch, 32)
    return Workload(CifarCnn(), samples, batch, lr=0.002, weight_decay=5e-4, clip_norm=0.3, ema=0.3, built_in=flags)


def resnet(depth: int, folder: Path, scale: Scale) -> Workload:
    """The deeper one gets torchvision's stem, and the other the small one."""
    large = depth == 50
    each, width = scale.pick(16, 64), scale.pick(16, 64)
    flags = {"model": f"resnet{depth}", "data": folder / "train-images-idx3-ubyte", "width": width}
    flags |= {"stem": "large" if large else "small", "augment": "none"}
    samples = synthetic_images(folder, 2 * scale.workers * each, 64 if large else scale.pick(16, 32))
    model = ResNet(depth, width, large)
    return Workload(model, samples, scale.workers * each, lr=3e-5, micro_batch=each, built_in=flags)
