"""Narrow weights, frozen state, and the models of Transformers and PEFT."""

import copy
import shutil

import pytest
import torch
from fit_models import Sentences, Tagger, Taught, digest, fit_tagger, fit_taught, pad, tagging_loss, two_optimizers
from language_models import language_loss, texts, tiny_language_model, with_lora
from safetensors import safe_open
from safetensors.torch import load_file
from torch import nn

import lockstep

pytestmark = pytest.mark.usefixtures("in_scratch_folder")


def plain_loop_with_masters(model, make_optimizer, steps):
    masters = {name: each.detach().float().requires_grad_() for name, each in model.named_parameters()}
    optimizer = make_optimizer(masters.values())
    for _ in range(steps):
        model.zero_grad()
        model(torch.ones(8, 4, dtype=model.weight.dtype)).float().sum(1).mean().backward()
        for name, each in model.named_parameters():
            masters[name].grad = each.grad.float()
        optimizer.step()
        model.load_state_dict(masters)


@pytest.mark.parametrize("own", [False, True])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_updates_too_small_for_narrow_weights_add_up(dtype, own):
    model = nn.Linear(4, 2).to(dtype)
    nn.init.ones_(model.weight)
    expected = copy.deepcopy(model)
    plain_loop_with_masters(expected, lambda masters: torch.optim.AdamW(masters, 1e-4, weight_decay=0), 100)

    def fit(**keywords):
        optimizer = {"optimizer": torch.optim.AdamW(model.parameters(), 1e-4, weight_decay=0)}
        keywords |= optimizer if own else {"lr": 1e-4, "schedule": "constant"}
        data = torch.ones(8, 4, dtype=dtype)
        lockstep.fit(model, data, lambda net, batch: net(batch).float().sum(1).mean(), steps=100, **keywords)

    with pytest.raises(lockstep.Stopped):
        fit(stop_at=15)  # In bf16, no weight has moved yet.
    fit()
    assert model.weight.dtype == dtype
    assert model.weight.float().mean().item() == pytest.approx(0.99, abs=0.002)
    torch.testing.assert_close(model.state_dict(), expected.state_dict())


@pytest.mark.parametrize("own", [False, True])
def test_a_narrow_model_with_a_table_resumes_to_the_same_bits(own):
    def run(out, **keywords):
        model = Tagger(rough=True).bfloat16()
        keywords |= two_optimizers(model) if own else {"lr": 0.02}
        fit_tagger(model, out=out, exact=True, ema=0.9, clip_norm=1, eval_share=0.2, **keywords)
        return model

    with pytest.raises(lockstep.Stopped):
        run("stopped", stop_at=3)
    whole = run("whole")
    assert digest(run("stopped")) == digest(whole)
    assert not torch.equal(whole.table.weight, Tagger().bfloat16().table.weight)


def one_weight():
    model = nn.Linear(1, 1, bias=False).bfloat16()
    nn.init.zeros_(model.weight)
    return model


def weight_after_two_steps(model, **keywords):
    """Its gradient is always 1."""
    settings = {} if "optimizer" in keywords else dict(optimizer="sgd", lr=1, momentum=0, schedule="constant")
    data = torch.ones(2, 1, dtype=torch.bfloat16)
    lockstep.fit(model, data, lambda net, batch: net(batch).float().mean(), steps=2, **settings, **keywords)
    return model.weight.item()


@pytest.mark.parametrize("through_an_alias", [False, True])
def test_a_callbacks_write_and_init_reach_the_masters(through_an_alias):
    model = one_weight()
    alias = model.weight.data if through_an_alias else None

    class Reset(lockstep.Callback):
        def on_step(self, step):
            if step.step == 1:
                (alias if through_an_alias else model.weight.data).fill_(8)

    assert weight_after_two_steps(model, callbacks=Reset(), out="first") == 7
    assert weight_after_two_steps(one_weight(), init="first/model.safetensors", out="second") == 5


def test_an_optimizer_may_assign_to_a_masters_data():
    class Assigning(torch.optim.SGD):
        def step(self):
            for each in self.param_groups[0]["params"]:
                each.data = each.data - each.grad

    model = one_weight()
    assert weight_after_two_steps(model, optimizer=Assigning(model.parameters())) == -2


@pytest.mark.parametrize(
    "use",
    [
        lambda model: nn.utils.clip_grad_norm_(model.parameters(), 0.1),
        lambda model: model.weight.data.clamp_(-1, 1),
        lambda model: nn.init.ones_(model.weight),
    ],
)
def test_an_optimizers_hook_that_would_miss_the_masters_is_refused(failure, use):
    model = one_weight()
    optimizer = torch.optim.SGD(model.parameters(), 1)
    optimizer.register_step_post_hook(lambda *_: use(model))
    assert "reaches 'weight' through the model" in failure(
        lambda: weight_after_two_steps(model, optimizer=optimizer), 2
    )


def test_a_frozen_fp16_weight_does_not_scale_the_loss():
    model, seen = one_weight(), []
    model.teacher = nn.Parameter(torch.ones(1, dtype=torch.float16), requires_grad=False)

    @model.register_forward_hook
    def watch(module, inputs, output):
        output.register_hook(lambda gradient: seen.append(gradient.sum().item()))

    weight_after_two_steps(model)
    assert seen == [1, 1]


def names_in(path):
    with safe_open(path, "pt") as file:
        return set(file.keys())


def test_frozen_tensors_are_saved_once_and_again_if_they_change(tmp_path):
    with pytest.raises(lockstep.Stopped):
        fit_taught(Taught(), out="run", stop_at=4)
    (frozen,) = tmp_path.glob("run/checkpoints/frozen-*")
    written = frozen.stat().st_mtime_ns
    resumed = fit_taught(Taught(), out="run")
    assert digest(resumed) == digest(fit_taught(Taught(), out="whole"))
    assert [path.stat().st_mtime_ns for path in tmp_path.glob("run/checkpoints/frozen-*")] == [written]
    last = names_in(tmp_path / "run/checkpoints/step-00000008.safetensors")
    assert "model/teacher.weight" in last
    assert "model/base.weight" in names_in(frozen) - last


def test_a_checkpoint_needs_its_frozen_tensors_whole(tmp_path, failure):
    trained = fit_taught(Taught(), out="run")
    shutil.copy("run/checkpoints/step-00000008.safetensors", "alone.safetensors")
    for init, takes_base in [("run/checkpoints/step-00000008.safetensors", True), ("alone.safetensors", False)]:
        model = Taught()
        nn.init.zeros_(model.base.weight)
        fit_taught(model, out=f"from-{takes_base}", init=init)
        assert torch.equal(model.base.weight, trained.base.weight) == takes_base
    (frozen,) = tmp_path.glob("run/checkpoints/frozen-*")
    frozen.write_bytes(frozen.read_bytes()[:-1] + b"\x55")
    assert f"{frozen.name}' is damaged" in failure(lambda: fit_taught(Taught(), out="run"), 2)


def test_the_best_weights_are_those_that_were_evaluated():
    evaluated = {}
    model, held_out = Tagger(), Sentences(12)

    class Record(lockstep.Callback):
        def on_evaluation(self, evaluation):
            evaluated[evaluation.step] = evaluation.metrics["loss"]

    fit_tagger(
        model, eval_data=held_out, eval_every=1, ema=0.9, lr=0.05, watch="max:loss", callbacks=Record(), out="run"
    )
    assert max(evaluated, key=evaluated.get) < 7
    total, weight = tagging_loss(lockstep.load_best(Tagger(), "run"), pad([held_out[index] for index in range(12)]))
    assert total.item() / weight == pytest.approx(max(evaluated.values()), rel=1e-6)
    with pytest.raises(ValueError, match="of another model"):
        lockstep.load_best(nn.Linear(2, 2), "run")
    with pytest.raises(FileNotFoundError, match="once it has been evaluated"):
        lockstep.load_best(model, "elsewhere")


def test_from_pretrained_loads_what_a_run_leaves(tmp_path):
    model = tiny_language_model()
    result = lockstep.fit(model, texts(), language_loss, batch=8, steps=3, out="run")
    torch.testing.assert_close(type(model).from_pretrained(result.pretrained).state_dict(), model.state_dict())
    assert "model/lm_head.weight" not in names_in("run/checkpoints/step-00000003.safetensors")

    lockstep.fit(tiny_language_model(), texts(), language_loss, batch=8, steps=1, out="run", fresh=True)
    earlier = load_file("run/earlier/1/pretrained/model.safetensors")
    assert torch.equal(earlier["transformer.wte.weight"], model.transformer.wte.weight)


def test_a_users_own_pretrained_folder_is_left_alone(tmp_path, capfd):
    (tmp_path / "run/pretrained").mkdir(parents=True)
    (tmp_path / "run/pretrained/mine").touch()
    for fresh in (False, True):
        lockstep.fit(tiny_language_model(), texts(), language_loss, batch=8, steps=1, out="run", fresh=fresh)
    assert [path.name for path in (tmp_path / "run/pretrained").iterdir()] == ["mine"]
    assert "was not written by Lockstep" in capfd.readouterr().err


def test_a_save_pretrained_that_fails_does_not_fail_the_run(tmp_path, capfd):
    model = one_weight()
    model.save_pretrained = lambda folder, tokenizer: None
    assert weight_after_two_steps(model, out="run") == -2
    assert "save_pretrained raised TypeError" in capfd.readouterr().err
    assert not list(tmp_path.glob("run/*pretrained*"))


def test_an_adapters_checkpoints_are_small_and_peft_loads_it(tmp_path):
    from peft import PeftModel

    model = with_lora(tiny_language_model())
    result = lockstep.fit(model, texts(), language_loss, batch=8, steps=4, checkpoint_every=2, lr=0.01, out="run")
    adapter = sum(each.nbytes for each in model.parameters() if each.requires_grad)
    assert (tmp_path / "run/checkpoints/step-00000004.safetensors").stat().st_size < 3 * (3 * adapter)
    loaded = PeftModel.from_pretrained(tiny_language_model(), result.pretrained)
    torch.testing.assert_close(loaded(texts()).logits, model(texts()).logits)
    assert not torch.allclose(loaded(texts()).logits, tiny_language_model()(texts()).logits)
