"""Models of Transformers and PEFT for the tests of lockstep.fit."""

import torch
from peft import LoraConfig, get_peft_model
from transformers import GPT2Config, GPT2LMHeadModel

NO_DROPOUT = dict(resid_pdrop=0.0, embd_pdrop=0.0, attn_pdrop=0.0)


def tiny_language_model():
    torch.manual_seed(0)
    shape = dict(vocab_size=500, n_positions=16, n_embd=64, n_layer=2, n_head=2, bos_token_id=0, eos_token_id=0)
    return GPT2LMHeadModel(GPT2Config(**shape, **NO_DROPOUT))


def with_lora(model):
    torch.manual_seed(0)
    return get_peft_model(model, LoraConfig(r=8, target_modules=["c_attn"], fan_in_fan_out=True)).train()


def texts(count=24, length=8):
    return torch.randint(500, (count, length), generator=torch.Generator().manual_seed(1))


def language_loss(model, batch):
    return model(input_ids=batch, labels=batch).loss
