"""Tunes the last stage of a pretrained ResNet-50 on a folder of pictures for each class, drawing the classes equally.

Start it with: lockstep run -n 2 examples/image_classifier.py FOLDER
It needs: pip install transformers torchvision
"""

import sys

import torch
from torch import nn
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2
from transformers import AutoModelForImageClassification

import lockstep

Batch = tuple[torch.Tensor, torch.Tensor]


def loss(model: nn.Module, batch: Batch) -> dict[str, torch.Tensor]:
    pictures, classes = batch
    scores = model(pictures).logits
    return {
        "loss": nn.functional.cross_entropy(scores, classes),
        "accuracy": (scores.argmax(1) == classes).float().mean(),
    }


as_imagenet = v2.Normalize(mean=[0.485, 0.456, 0.406], std=[0.229, 0.224, 0.225])
prepare = v2.Compose([v2.ToImage(), v2.Resize((128, 128)), v2.ToDtype(torch.float32, scale=True), as_imagenet])
data = ImageFolder(sys.argv[1], prepare)
classes = torch.tensor(data.targets)

torch.manual_seed(0)
model = AutoModelForImageClassification.from_pretrained(
    "microsoft/resnet-50", id2label=dict(enumerate(data.classes)), ignore_mismatched_sizes=True
).train()
for frozen in (model.resnet.embedder, *model.resnet.encoder.stages[:-1]):
    frozen.requires_grad_(False).eval()

settings = lockstep.Settings(epochs=3, batch=32, schedule="wsd", eval_share=0.2, watch="max:accuracy", out="runs/tuned")
weights = 1 / classes.bincount()[classes]
result = lockstep.fit(model, data, loss, weights=weights, argv=sys.argv[2:], **settings)
if result.rank == 0:
    print(f"accuracy {result.metrics['accuracy']:.3f}; from_pretrained loads {result.pretrained}")
