"""Usage: real_models.py FOLDER SCENARIO... Fits of pretrained models, and the plain loops that they must match."""

import os
import signal
import sys
from pathlib import Path
from pydoc_data.topics import topics

import torch
from torch import nn
from transformers import AutoModel, AutoModelForCausalLM, AutoTokenizer

import lockstep

ENCODER, LANGUAGE_MODEL = "sentence-transformers/all-MiniLM-L6-v2", "distilbert/distilgpt2"
PAIRS, STEPS, BATCH = 48, 20, 3
RANK = os.environ.get("RANK", "0")


def encoder():
    no_dropout = dict(hidden_dropout_prob=0.0, attention_probs_dropout_prob=0.0)
    return AutoModel.from_pretrained(ENCODER, add_pooling_layer=False, **no_dropout).train()


def sentence_pairs():
    lines = [line for line in dict.fromkeys("\n".join(topics.values()).splitlines()) if len(line.split()) > 9]
    tokenize = AutoTokenizer.from_pretrained(ENCODER)
    tokens = tokenize(lines[: 2 * PAIRS], padding="max_length", truncation=True, max_length=24, return_tensors="pt")
    return tokens.input_ids.view(PAIRS, 2, -1)


def embed(model, pairs):
    tokens = pairs.flatten(0, 1)
    sums = (model(tokens, attention_mask=tokens > 0).last_hidden_state * (tokens > 0)[..., None]).sum(1)
    return nn.functional.normalize(sums).view(len(pairs), 2, -1).unbind(1)


def score(model, mine, everyone, first):
    return nn.functional.cross_entropy(20 * mine[0] @ everyone[1].T, first + torch.arange(len(mine[0])))


def contrastive(out, **keywords):
    model = encoder()

    class KeepGradients(lockstep.Callback):
        def on_step(self, step):
            if step.rank == 0:
                torch.save({name: each.grad for name, each in model.named_parameters()}, out / "gradients.pt")

    settings = dict(batch=PAIRS, steps=1, optimizer="sgd", momentum=0, threads=1, out=out, callbacks=KeepGradients())
    lockstep.fit(model, sentence_pairs(), lockstep.BatchLoss(embed, score), **settings | keywords)


def contrastive_within_a_limit(out):
    contrastive(out, memory_limit=os.environ["LIMIT"])


def language_model(dtype=torch.float32):
    return AutoModelForCausalLM.from_pretrained(
        LANGUAGE_MODEL, dtype=dtype, resid_pdrop=0.0, embd_pdrop=0.0, attn_pdrop=0.0
    ).train()


def passages(length=32):
    words = AutoTokenizer.from_pretrained(LANGUAGE_MODEL)(topics["specialnames"], verbose=False).input_ids
    return torch.tensor(words[: STEPS * BATCH * length]).view(-1, length)


def fit_language_model(model, out, length=32, **keywords):
    from language_models import language_loss

    settings = dict(batch=BATCH, lr=1e-3, schedule="constant", shuffle=False, balance=False, out=out)
    lockstep.fit(model, passages(length), language_loss, **settings | keywords)


def lora(out, **keywords):
    from language_models import with_lora

    fit_language_model(with_lora(language_model()), out, **keywords)


def exact_lora(out):
    class DieOnce(lockstep.Callback):
        def on_step(self, step):
            if step.step == 7 and RANK == "1":
                os.kill(os.getpid(), signal.SIGKILL)

    lora(out, exact=True, micro_batch=1, checkpoint_every=5, callbacks=DieOnce())


if __name__ == "__main__":
    for scenario in sys.argv[2:]:
        globals()[scenario](Path(sys.argv[1], scenario))
