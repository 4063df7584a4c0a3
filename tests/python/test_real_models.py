"""Pretrained models from the Hugging Face hub. LOCKSTEP_TEST_MODELS=all adds distilgpt2, which takes minutes."""

import os
import subprocess
import sys

import huggingface_hub
import needs
import pytest
import real_models
import torch
from jobs import BUILD, LOCKSTEP, Run
from language_models import language_loss, with_lora
from peft import PeftModel

slow = pytest.mark.skipif(os.environ.get("LOCKSTEP_TEST_MODELS") != "all", reason="needs LOCKSTEP_TEST_MODELS=all")


def download(name):
    try:
        huggingface_hub.snapshot_download(name, allow_patterns=["*.json", "*.txt", "model.safetensors"])
    except Exception as error:  # The hub's client has many kinds.
        needs.that(False, f"{name} from the hub ({error})")


def launch(folder, workers, *scenarios, status=0, **variables):
    variables |= {"PYTHONPATH": str(BUILD / "python"), "LOCKSTEP_PYTHON": sys.executable}
    command = [LOCKSTEP, "run", "-n", str(workers), real_models.__file__, folder, *scenarios]
    ended = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, timeout=900)
    assert ended.returncode == status, ended.stderr
    return Run(folder / scenarios[-1], ended.stderr)


def test_a_sentence_encoder_gets_the_whole_batchs_loss_and_gradients(tmp_path):
    download(real_models.ENCODER)
    model, pairs = real_models.encoder(), real_models.sentence_pairs()
    saved = {}
    with torch.autograd.graph.saved_tensors_hooks(lambda each: saved.setdefault(id(each), each), lambda each: each):
        rows = real_models.embed(model, pairs)
    loss = real_models.score(model, rows, rows, 0)
    loss.backward()
    expected = {name: each.grad for name, each in model.named_parameters()}

    weights = {each.untyped_storage().data_ptr(): each.nbytes for each in model.parameters()}
    storages = {each.untyped_storage().data_ptr(): each.untyped_storage().nbytes() for each in saved.values()}
    activations = sum(size for address, size in storages.items() if address not in weights)
    # The weights, their gradients' sums, and the copy of those that a callback sees.
    limit = 2 * sum(weights.values()) + max(activations // 4, sum(weights.values())) + (2 << 20)
    said = launch(tmp_path, 3, "contrastive", "contrastive_within_a_limit", LIMIT=str(limit)).log
    print(f"activations {activations >> 20} MiB, weights {sum(weights.values()) >> 20} MiB")
    assert "ran out of memory" in said and "forward is now run again" in said
    for scenario in ("contrastive", "contrastive_within_a_limit"):
        assert Run(tmp_path / scenario).losses == pytest.approx([loss.item()], abs=1e-5)
        torch.testing.assert_close(torch.load(tmp_path / scenario / "gradients.pt"), expected, rtol=0, atol=1e-5)


@slow
def test_lora_follows_a_plain_loop_on_one_and_three_workers(tmp_path):
    download(real_models.LANGUAGE_MODEL)
    model = with_lora(real_models.language_model())
    optimizer = torch.optim.AdamW([each for each in model.parameters() if each.requires_grad], 1e-3, weight_decay=0)
    expected = []
    for batch in real_models.passages().split(real_models.BATCH):
        optimizer.zero_grad()
        loss = language_loss(model, batch)
        loss.backward()
        optimizer.step()
        expected.append(loss.item())
    for workers in (1, 3):
        run = launch(tmp_path / str(workers), workers, "lora")
        print("largest difference", max(abs(ours - theirs) for ours, theirs in zip(run.losses, expected, strict=True)))
        assert run.losses == pytest.approx(expected, abs=1e-4)
        loaded = PeftModel.from_pretrained(real_models.language_model(), run.out / "pretrained")
        assert language_loss(loaded, batch).item() == pytest.approx(language_loss(model, batch).item(), abs=1e-4)


@slow
def test_exact_lora_gives_one_hash_across_a_kill_with_small_checkpoints(tmp_path):
    download(real_models.LANGUAGE_MODEL)
    launch(tmp_path / "three", 3, "exact_lora", status=75)
    resumed = launch(tmp_path / "three", 3, "exact_lora")
    assert "Continuing after step 7" in resumed.log
    assert resumed.hash == launch(tmp_path / "one", 1, "exact_lora").hash
    adapter_with_state = 3 * (resumed.out / "pretrained/adapter_model.safetensors").stat().st_size
    print("checkpoints", [path.stat().st_size for path in resumed.checkpoints], "against", adapter_with_state)
    assert all(path.stat().st_size < 3 * adapter_with_state for path in resumed.checkpoints)


@slow
def test_a_language_model_trains_whole_in_bf16(tmp_path):
    download(real_models.LANGUAGE_MODEL)
    losses = []
    for dtype in (torch.float32, torch.bfloat16):
        real_models.fit_language_model(real_models.language_model(dtype), tmp_path / str(dtype), length=8, lr=5e-5)
        losses.append(Run(tmp_path / str(dtype)).losses)
    print("last losses", [each[-1] for each in losses], "first", [each[0] for each in losses])
    assert losses[1][-1] == pytest.approx(losses[0][-1], rel=0.02)
