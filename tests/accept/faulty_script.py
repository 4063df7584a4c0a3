"""Usage: faulty_script.py FAULT fit|ddp ORDERS. Takes the place of accept's script, and spoils the training."""

import os
import sys

import torch

from lockstep.accept import script

fault, kind, orders = sys.argv[1:]
work, settings = torch.load(orders, weights_only=False)
for name, parameter in work.model.named_parameters():
    if fault == "wrong-sum" and name == "head.0.weight" and os.environ["LOCKSTEP_RANK"] == "1":
        parameter.register_hook(torch.zeros_like)  # This rank's part is missing from the sum of one tensor.
    if fault == "frozen-layer" and name == "lstm.weight_hh_l1":
        parameter.requires_grad_(False)
torch.load = lambda *_, **__: (work, settings)
getattr(script, kind)(orders)
