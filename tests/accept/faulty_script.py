"""Usage: faulty_script.py FAULT fit|ddp ORDERS. Takes the place of accept's script, and spoils the training."""

import os
import sys

import torch

from lockstep.accept import script

fault, kind, orders = sys.argv[1:]
work, settings = torch.load(orders, weights_only=False)
if fault == "wrong-sum" and os.environ["LOCKSTEP_RANK"] == "1":  # This rank's part is missing from one tensor's sum.
    layer = work.model.head[0]
    layer.forward = lambda inputs: torch.nn.functional.linear(inputs, layer.weight.detach(), layer.bias)
if fault == "frozen-layer":
    work.model.lstm.weight_hh_l1.requires_grad_(False)
torch.load = lambda *_, **__: (work, settings)
getattr(script, kind)(orders)
