"""Tunes distilgpt2 with LoRA on Python's language reference. Start it with: lockstep run -n 2 examples/lora.py

It needs: pip install transformers peft
"""

import sys
from pydoc_data.topics import topics

import torch
from peft import LoraConfig, get_peft_model
from torch import nn
from transformers import AutoModelForCausalLM, AutoTokenizer

import lockstep

BASE, LENGTH = "distilbert/distilgpt2", 64


def loss(model: nn.Module, tokens: torch.Tensor) -> torch.Tensor:
    mean: torch.Tensor = model(input_ids=tokens, labels=tokens).loss  # All samples are equally long.
    return mean


words = torch.tensor(AutoTokenizer.from_pretrained(BASE)("\n".join(topics.values()), verbose=False).input_ids)
data = words[: len(words) // LENGTH * LENGTH].view(-1, LENGTH)

torch.manual_seed(0)
adapter = LoraConfig(task_type="CAUSAL_LM", r=8, target_modules=["c_attn"], fan_in_fan_out=True)
model = get_peft_model(AutoModelForCausalLM.from_pretrained(BASE), adapter).train()

settings = lockstep.Settings(steps=60, batch=8, lr=2e-3, schedule="linear", warmup=5, eval_share=0.02, out="runs/lora")
result = lockstep.fit(model, data, loss, argv=sys.argv[1:], **settings)
if result.rank == 0:
    print(f"loss {result.metrics['loss']:.3f}; PeftModel.from_pretrained loads {result.pretrained}")
