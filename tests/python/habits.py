"""Usage: habits.py FOLDER FIRST LAST. Draws models, habits and settings, and holds `fit` to a plain PyTorch loop.

Each rank leaves FOLDER/RANK.json, with the outcome of each seed from FIRST to LAST.
"""

import json
import os
import random
import shutil
import sys
import types
from pathlib import Path

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import lockstep
from lockstep.accept import plan

SAMPLES, BATCH, STEPS, WIDTH, WORDS = 24, 12, 6, 5, 40

HABITS = (
    *("tied", "view", "buffer_view", "transposed", "table", "batch_norm", "unused", "checkpointed"),
    *("rebinds", "rebinds_transposed", "clamps_data", "clamps_late", "decays_in_forward", "sets_storage"),
    *("callback_rebinds", "callback_decays", "thaws", "thaws_in_loss", "freezes", "adds_group", "switches_mode"),
    *("parameter_hook", "accumulate_hook", "activation_hook", "module_hook", "reads_grad"),
    *("zero_grad", "zero_grad_in_place", "inner_backward", "penalty", "weights", "empty_nan", "empty_constant"),
    *("counter", "running_mean", "replaced_buffer", "rebound_buffer", "rotated_buffers", "flag"),
)
# As docs/reference/python.md lists them, with what the refusal says.
REFUSABLE = {
    **dict.fromkeys(("queue", "fifo", "bank", "total", "maximum"), "a queue, a total or an extreme"),
    "writes_from_data": "every micro-batch makes the same change",
    "leaves_gradient": "left a gradient",
    "replaces_parameter": "added, removed or replaced",
    "parts_a_view": "shares its memory",
}
# A micro-batch that skips forward takes no part in these, whereas the plain loop's one batch does.
OF_FORWARD = {
    "batch_norm",
    "counter",
    "running_mean",
    "replaced_buffer",
    "rebound_buffer",
    "rotated_buffers",
    *REFUSABLE,
}


def draw(seed):
    dice = random.Random(seed)
    habits = set(dice.sample(HABITS, dice.randint(1, 5)))
    if dice.random() < 0.15:
        habits.add(dice.choice(list(REFUSABLE)))
    if "parts_a_view" in habits:
        habits.add("view")
    if habits & OF_FORWARD:
        habits.discard("empty_constant")
    if habits & {"inner_backward", "penalty", "leaves_gradient"}:
        habits -= {"checkpointed", "activation_hook", "module_hook"}  # They would act in the inner pass too.
    if "penalty" in habits:
        habits.discard("batch_norm")
    settings = {
        "micro_batch": dice.choice([3, 4, 6, 12] if "batch_norm" in habits else [None, 2, 5, 7, 12]),
        "exact": dice.random() < 0.3,
        "ema": dice.choice([0, 0, 0.8]),
        "clip_norm": dice.choice([0, 0, 0.3]),
        "memory_limit": dice.choice([None, None, "1GiB"]),
    }
    rule = dice.choice(["sgd", "adamw"])
    own = "adds_group" in habits or dice.random() < 0.4
    if "table" in habits and not own:
        rule = "plain sgd"  # With it, rows that stand still are PyTorch's too.
    stop_at = dice.choice([None, dice.randint(1, STEPS - 1)])
    return types.SimpleNamespace(seed=seed, habits=habits, settings=settings, rule=rule, own=own, stop_at=stop_at)


def clamp_grad(parameter):
    parameter.grad.clamp_(-0.02, 0.02)


class Net(nn.Module):
    def __init__(self, case, chunk=None):
        """With `chunk`, BatchNorm acts as in `fit`: on each micro-batch, with the changes to it averaged."""
        super().__init__()
        torch.manual_seed(case.seed)
        self.has, self.chunk = case.habits.__contains__, chunk
        self.table = nn.Embedding(WORDS, WIDTH, sparse=self.has("table") and chunk is None)
        self.first, self.second, self.third, self.late = (nn.Linear(WIDTH, WIDTH) for _ in range(4))
        self.norm = nn.BatchNorm1d(WIDTH) if self.has("batch_norm") else nn.Identity()
        self.mode = nn.Identity()
        self.head = nn.Linear(WIDTH, 2)
        self.scale = nn.Parameter(torch.ones(()))
        if self.has("unused"):
            self.unused = nn.Linear(2, 2)
        if self.has("tied"):
            self.third.bias = self.second.bias
        if self.has("view"):
            self.third.weight = nn.Parameter(self.second.weight.t())
        if self.has("buffer_view"):
            self.register_buffer("seen", self.second.bias.detach()[:2])
        if self.has("transposed"):
            self.first.weight = nn.Parameter(self.first.weight.detach().t().contiguous().t())
        if any(map(self.has, ("thaws", "thaws_in_loss", "adds_group"))):
            self.late.requires_grad_(False)
        for name, start in {"calls": 0, "place": 0, "count": 0, "flag": False}.items():
            self.register_buffer(name, torch.tensor(start))
        for name in ("mean", "replaced", "rebound", "most", "newer", "older"):
            self.register_buffer(name, torch.zeros(WIDTH))
        self.register_buffer("bank", torch.zeros(WORDS, WIDTH))
        self.register_buffer("fifo", torch.randn(WORDS, WIDTH))
        self.register_buffer("keys", torch.zeros(STEPS * SAMPLES, WIDTH))

        if self.has("parameter_hook"):
            self.first.weight.register_hook(lambda gradient: gradient.clamp(-0.01, 0.01))
        if self.has("accumulate_hook"):
            self.head.bias.register_post_accumulate_grad_hook(clamp_grad)
        if self.has("module_hook"):
            self.head.register_full_backward_hook(lambda _, inputs, __: (inputs[0].clamp(-0.01, 0.01),))

    def write_weights(self, inputs):
        weight = self.head.weight
        if self.has("rebinds"):
            weight.data = weight.data.renorm(2, 0, 0.4)
        if self.has("rebinds_transposed"):
            weight.data = weight.data.t().clamp(-0.35, 0.35).contiguous().t()
        if self.has("clamps_data"):
            self.first.weight.data.clamp_(-0.3, 0.3)
        if self.has("clamps_late"):
            self.scale.data.clamp_(0.99, 1.01)
        with torch.no_grad():
            if self.has("decays_in_forward"):
                self.second.weight.mul_(0.97)
            if self.has("sets_storage"):  # As an RNN's flatten_parameters() does.
                for each in (self.first.bias, self.table.weight):
                    each.set_(each.clone())
            if self.has("writes_from_data"):
                self.first.bias.add_(0.01 * inputs.mean(0))
        if self.has("parts_a_view"):
            self.third.weight.data = self.third.weight.data.clone()
        if self.has("flag"):
            self.flag.fill_(True)

    def write_buffers(self, inputs, words):
        if self.has("counter"):
            self.calls += 1
        if self.has("running_mean"):
            self.mean.lerp_(inputs.mean(0), 0.2)
        if self.has("replaced_buffer"):
            self.replaced = 0.5 * self.replaced + 0.5 * inputs.mean(0)
        if self.has("rebound_buffer"):
            self.rebound.data = 0.7 * self.rebound + 0.3 * inputs.square().mean(0)
        if self.has("queue"):
            self.keys[int(self.place) :][: len(inputs)] = inputs
            self.place += len(inputs)
        if self.has("bank"):
            self.bank[words] = words[:, None] + 1.0
        if self.has("fifo"):
            self.fifo = torch.cat([inputs, self.fifo])[:WORDS]
        if self.has("rotated_buffers"):
            self.older, self.newer = self.newer, self.newer + 1
        if self.has("total"):
            self.count += len(inputs)
        if self.has("maximum"):
            self.most.copy_(self.most.maximum(inputs.amax(0)))

    def normalise(self, hidden):
        if self.chunk is None or not self.has("batch_norm"):
            return self.norm(hidden)
        start, ends, parts = {name: each.clone() for name, each in self.norm.named_buffers()}, [], []
        for part in hidden.split(self.chunk):
            ends.append({name: each.clone() for name, each in start.items()})
            parts.append(torch.func.functional_call(self.norm, ends[-1], part))
        for name, buffer in self.norm.named_buffers():
            buffer.copy_(torch.stack([end[name] for end in ends]).double().mean(0))
        return torch.cat(parts)

    def forward(self, inputs, words):
        self.write_weights(inputs.detach())
        self.write_buffers(inputs.detach(), words)
        hidden = self.first(inputs + self.table(words)).tanh()
        if self.has("activation_hook"):
            hidden.register_hook(lambda gradient: gradient.clamp(-0.002, 0.002))
        hidden = (
            checkpoint(self.second, hidden, use_reentrant=True) if self.has("checkpointed") else self.second(hidden)
        )
        hidden = self.normalise(self.late(self.third(hidden.tanh()).tanh()) + inputs)
        offset = self.seen.clone() if self.has("buffer_view") else 0
        return self.head(hidden) * self.scale * (1 if self.mode.training else 0.5) + offset


def loss(model, batch):
    inputs, words, targets, counts = batch
    has = model.has
    if has("zero_grad") or has("zero_grad_in_place"):
        model.zero_grad(set_to_none=has("zero_grad"))
    if has("thaws_in_loss"):
        model.late.bias.requires_grad_()
    if has("empty_constant") and not counts.any():
        return lockstep.Sum(torch.ones(()), 0)
    if has("penalty") or has("inner_backward"):
        inputs = inputs.clone().requires_grad_()
    outputs = model(inputs, words)
    each = (outputs - targets).square().sum(1)
    if has("penalty"):
        each = each + torch.autograd.grad(outputs.sum(), inputs, create_graph=True)[0].square().sum(1)
    if has("inner_backward"):  # As an adversarial example is made.
        (model.first(inputs) + model.table(words)).square().sum().backward()
        model.zero_grad()
        each = each + model.head(inputs.detach() + 0.1 * inputs.grad).square().sum(1)
    if has("leaves_gradient"):
        model.head(inputs.detach()).square().mean().backward()
    if has("empty_nan"):
        return lockstep.Sum(each[counts > 0].mean() * (counts > 0).sum(), (counts > 0).sum())
    if has("weights") or has("empty_constant"):
        return lockstep.Sum((each * counts).sum(), counts.sum())
    return each.mean()


class AfterStep(lockstep.Callback):
    def __init__(self, model, optimizer):
        self.model, self.optimizer, self.norms = model, optimizer, []

    def on_step(self, step):
        model, has = self.model, self.model.has
        if has("reads_grad"):
            self.norms.append([float(each.grad.to_dense().norm()) for each in (model.table.weight, model.head.weight)])
        if has("callback_rebinds"):
            model.head.weight.data = model.head.weight.data.clamp(-0.3, 0.3)
        if has("callback_decays"):
            with torch.no_grad():
                model.second.weight.mul_(0.9)
        if step.step == 2 and has("thaws"):
            model.late.weight.requires_grad_()
        if step.step == 3 and has("adds_group"):
            self.optimizer.add_param_group({"params": list(model.late.requires_grad_().parameters()), "lr": 0.02})
        if has("freezes") and step.step in (1, 4):
            model.first.weight.requires_grad_(step.step == 4)
        if step.step == 2 and has("switches_mode"):
            model.mode.eval()
        if step.step == 2 and has("replaces_parameter"):
            model.scale = nn.Parameter(torch.ones(()))

    def saved_state(self):
        return self.norms

    def restore_state(self, state):
        self.norms = state


def optimizer_for(case, model):
    later = set(model.late.parameters()) if model.has("adds_group") else set()
    parameters = [each for each in model.parameters() if each not in later]
    if case.rule == "adamw":
        return torch.optim.AdamW(parameters, lr=0.02, eps=1e-2, weight_decay=0)
    return torch.optim.SGD(parameters, lr=0.05, momentum=0.5 if case.rule == "sgd" else 0)


def data_for(case):
    torch.manual_seed(case.seed)
    counts = torch.randint(1, 4, (SAMPLES,)) * (torch.randperm(SAMPLES) > BATCH - 2)  # No batch is all empty.
    columns = torch.randn(SAMPLES, WIDTH), torch.randint(WORDS, (SAMPLES,)), torch.randn(SAMPLES, 2), counts
    return torch.utils.data.TensorDataset(*columns)


def by_a_plain_loop(case):
    data, model = data_for(case), Net(case, case.settings["micro_batch"] or BATCH)
    optimizer = optimizer_for(case, model)
    callback, averages = AfterStep(model, optimizer), {}
    work = types.SimpleNamespace(samples=data, batch=BATCH, costs=(), micro_batch=0)
    for step in range(1, STEPS + 1):
        before = {each: each.detach().clone() for each in model.parameters()}
        model.zero_grad()
        value = loss(model, data[plan.passes(work, step)[0][0]])
        (value.total / value.weight if isinstance(value, tuple) else value).backward()
        if case.settings["clip_norm"]:
            nn.utils.clip_grad_norm_(model.parameters(), case.settings["clip_norm"])
        optimizer.step()
        for each in model.parameters():
            if each.requires_grad or each in averages:
                averages.setdefault(each, before[each]).lerp_(
                    each.detach(), 1 - min(case.settings["ema"], step / (step + 9))
                )
        callback.on_step(types.SimpleNamespace(step=step))
    for each in model.parameters():
        if case.settings["ema"] and each in averages:
            each.detach().copy_(averages[each])
    return model.state_dict(), callback.norms


def by_fit(case, out, stop_at=None):
    model = Net(case)
    optimizer = optimizer_for(case, model)
    callback = AfterStep(model, optimizer)
    options = optimizer.defaults
    rule = {"optimizer": case.rule.split()[-1], "lr": options["lr"], "schedule": "constant"}
    rule |= {"epsilon": options["eps"]} if case.rule == "adamw" else {"momentum": options["momentum"]}
    lockstep.fit(
        model, data_for(case), loss, callbacks=[callback], batch=BATCH, steps=STEPS, stop_at=stop_at, out=out,
        threads=1, check_replicas_every=1, tensorboard=False, status_listen="off", startup_test=False,
        **case.settings, **({"optimizer": optimizer} if case.own else rule),
    )  # fmt: skip
    return model.state_dict(), callback.norms


def outcome_of(case, out):
    try:
        if case.stop_at:
            try:
                by_fit(case, out, case.stop_at)
                return "it did not stop"
            except lockstep.Stopped:
                pass
        got = by_fit(case, out)
    except lockstep.Failed as failure:
        return "refused" if failure.code == 2 and case.habits & REFUSABLE.keys() else f"status {failure.code}"
    try:
        torch.testing.assert_close(got, by_a_plain_loop(case), rtol=1e-4, atol=2e-5)
    except AssertionError as difference:
        return " ".join(str(difference).split())
    return "trained"


if __name__ == "__main__":
    torch.set_num_threads(1)
    folder, rank, outcomes = Path(sys.argv[1]), os.environ.get("LOCKSTEP_RANK", "0"), {}
    for seed in range(int(sys.argv[2]), int(sys.argv[3]) + 1):
        if rank == "0":
            os.write(2, f"<{seed}>\n".encode())
        outcomes[seed] = outcome_of(draw(seed), folder / str(seed))
        if rank == "0":
            shutil.rmtree(folder / str(seed))
    (folder / f"{rank}.json").write_text(json.dumps(outcomes))
