"""What `fit` evaluates and logs, what it tells callbacks, and `lockstep.predict`."""

import copy
import json

import jobs
import pytest
import torch
from fit_models import digest, numbers, squares
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import nn

import lockstep

pytestmark = pytest.mark.usefixtures("in_scratch_folder")


def linear():
    torch.manual_seed(0)
    return nn.Linear(2, 2)


def fit(model=None, loss=squares, **keywords):
    return lockstep.fit(model or linear(), numbers(), loss, **{"batch": 16, "steps": 4, "out": "run"} | keywords)


def test_named_sets_are_evaluated_apart_and_one_metric_is_watched(tmp_path, capfd):
    def metrics(model, batch):
        return {"size": lockstep.Gather(len, batch[0]), "fit": -squares(model, batch)}

    model, sets = linear(), {"near": numbers(6), "far": torch.utils.data.TensorDataset(torch.full((3, 2), 9.0))}
    settings = dict(eval_data=sets, metrics=metrics, eval_every=1, patience=2, steps=9, lr=0.01)
    result = fit(model, watch="max:far/fit", **settings)
    expected = {f"{name}/loss": squares(model, data.tensors).item() for name, data in sets.items()}
    expected |= {"near/size": 6, "far/size": 3, "loss": expected["near/loss"]}
    assert {name: result.metrics[name] for name in expected} == pytest.approx(expected)
    assert result.steps == 9
    assert fit(watch="min:far/fit", out="other", **settings).steps == 3
    assert "the evaluation far/fit did not improve" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        (dict(watch="max:acuracy", eval_data=numbers()), "'acuracy', but there are only 'accuracy', 'loss'"),
        (dict(watch="max:accuracy"), "there is no evaluation data"),
        (dict(watch="accuracy", eval_data=numbers()), "must say which way is better"),
    ],
)
def test_a_metric_that_cannot_be_watched_is_refused_at_the_start(tmp_path, failure, keywords, cause):
    assert cause in failure(lambda: fit(metrics=lambda model, batch: {"accuracy": 1}, **keywords), 2)
    assert not jobs.Run(tmp_path / "run").has_begun


def test_a_plateau_scheduler_follows_the_watched_metric_in_its_direction(failure):
    def rate_at_the_end(mode):
        model = linear()
        optimizer = torch.optim.SGD(model.parameters(), 0.01)
        keywords = dict(metrics=lambda model, batch: {"fit": -squares(model, batch)}, watch="max:fit", eval_every=1)
        scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, mode, patience=0, threshold=0)
        fit(model, optimizer=optimizer, scheduler=scheduler, eval_data=numbers(), **keywords)
        return optimizer.param_groups[0]["lr"]

    assert "give it mode='max'" in failure(lambda: rate_at_the_end("min"), 2)
    assert rate_at_the_end("max") == 0.01


def test_a_loss_that_differentiates_the_model_is_evaluated():
    def penalty(model, batch):
        inputs = batch[0].requires_grad_()
        (slopes,) = torch.autograd.grad(model(inputs).tanh().sum(), inputs, create_graph=True)
        return slopes.square().sum(1).mean()

    model = linear()
    result = fit(model, penalty, eval_data=numbers(), eval_every=2)
    assert result.metrics["loss"] == pytest.approx(penalty(model, numbers().tensors).item())


def test_parts_the_norm_and_a_callbacks_scalars_reach_every_output(tmp_path):
    def loss(model, batch):
        output = model(batch[0])
        large = output[output > 0]
        return {"loss": output.square().mean(), "large": lockstep.Sum(large.sum(), len(large))}

    class Add(lockstep.Callback):
        def on_step(self, step):
            step.scalars["twice the norm"] = torch.tensor(2 * step.grad_norm)

    result = fit(loss=loss, micro_batch=3, steps=1, clip_norm=1e-3, callbacks=Add(), eval_data=numbers())
    model = linear()
    parts = loss(model, numbers().tensors)
    parts["loss"].backward()
    norm = torch.nn.utils.get_total_norm([each.grad for each in model.parameters()]).item()
    scalars = {"large": parts["large"].total.item() / parts["large"].weight, "twice the norm": 2 * norm}

    (line,) = jobs.Run(tmp_path / "run").steps
    assert (line["grad_norm"], line["scalars"]) == (pytest.approx(norm), pytest.approx(scalars))
    everything = pytest.approx(scalars | {"grad_norm": norm})
    assert json.loads((tmp_path / "run/status.json").read_text())["scalars"] == everything
    events = EventAccumulator("run/tensorboard").Reload()
    assert {name: events.Scalars(f"train/{name}")[0].value for name in [*scalars, "grad_norm"]} == everything
    assert "large" in result.metrics


def test_callbacks_hear_of_each_start_and_end():
    heard = []

    class Listen(lockstep.Callback):
        def on_start(self, start):
            heard.append(("start", start.step, start.last_step))

        def on_end(self, end):
            heard.append((end.status, end.step))

    with pytest.raises(lockstep.Stopped):
        fit(callbacks=Listen(), stop_at=1)
    with pytest.raises(lockstep.Failed):
        fit(callbacks=Listen(), loss=lambda model, batch: 1 / 0, out="bad")
    for _ in range(2):
        fit(callbacks=Listen())
    assert heard == [("start", 0, 4), ("stopped", 1), ("start", 0, 4), ("failed", 0), ("start", 1, 4), ("finished", 4)]


def test_two_optimizers_alternate_as_in_a_plain_loop_and_across_a_resume():
    def gan():
        torch.manual_seed(0)
        model = nn.ModuleDict({"generator": nn.Linear(2, 2), "critic": nn.Linear(2, 1)})
        return model, {part: torch.optim.Adam(part.parameters(), 0.05) for part in model.values()}

    def loss_of(part, model, real):
        fake = model.critic(model.generator(real.flip(1))).tanh().mean()
        return fake - model.critic(real).tanh().mean() if part is model.critic else -fake

    def run(**keywords):
        model, optimizers = gan()
        turns = lockstep.Alternate([model.critic, model.critic, model.generator])
        keywords |= dict(optimizer=list(optimizers.values()), callbacks=turns, steps=7, exact=True)
        fit(model, lambda model, batch: loss_of(turns.part, model, batch[0]), **keywords)
        return model

    expected, optimizers = gan()
    for part in [expected.critic, expected.critic, expected.generator] * 2 + [expected.critic]:
        expected.zero_grad()
        loss_of(part, expected, numbers().tensors[0]).backward()
        optimizers[part].step()
    with pytest.raises(lockstep.Stopped):
        run(stop_at=2)
    resumed = run()
    torch.testing.assert_close(resumed.state_dict(), expected.state_dict(), atol=1e-4, rtol=0)
    assert digest(resumed) == digest(run(out="whole"))
    assert all(each.requires_grad for each in resumed.parameters())


def fit_with_a_stop(make_callback):
    with pytest.raises(lockstep.Stopped):
        fit(callbacks=make_callback(), eval_data=numbers(), stop_at=2)
    return fit(callbacks=make_callback(), eval_data=numbers())


def test_mlflow_gets_one_run_across_a_resume(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    import mlflow

    uri = (tmp_path / "mlruns").as_uri()
    result = fit_with_a_stop(lambda: lockstep.MLflow("trial", tracking_uri=uri, params={"width": 2}))
    client = mlflow.MlflowClient(uri)
    (run,) = client.search_runs([client.get_experiment_by_name("trial").experiment_id])
    assert (run.info.status, run.data.params) == ("FINISHED", {"width": "2"})
    assert run.data.metrics["eval/loss"] == result.metrics["loss"]
    losses = {each.step: each.value for each in client.get_metric_history(run.info.run_id, "train/loss")}
    assert losses == dict(enumerate(jobs.Run(tmp_path / "run").losses, 1))


def test_wandb_gets_one_run_across_a_resume(tmp_path, monkeypatch):
    for name, value in dict(ERROR_REPORTING="false", MODE="offline", CONFIG_DIR=tmp_path, CACHE_DIR=tmp_path).items():
        monkeypatch.setenv(f"WANDB_{name}", str(value))
    import wandb

    summaries = []

    class Watched(lockstep.WandB):
        def on_end(self, end):
            summaries.append((wandb.run.id, wandb.run.summary["step"], wandb.run.summary["train/loss"]))
            super().on_end(end)

    try:
        fit_with_a_stop(lambda: Watched(project="trial"))
    finally:
        wandb.teardown()
    losses = jobs.Run(tmp_path / "run").losses
    assert summaries == [(summaries[0][0], 2, losses[1]), (summaries[0][0], 4, losses[3])]
    assert wandb.run is None


def test_predict_gives_each_sample_once_in_order(failure):
    model = nn.Sequential(linear(), nn.Dropout(0.5))
    data = numbers(37)

    def function(model, batch):
        return {"rows": model(batch[0]), "more": (batch[0][:, 0].tolist(), torch.zeros(len(batch[0]), len(batch[0])))}

    result = lockstep.predict(model, data, function, batch=4, loader_threads=2)
    assert model.training
    torch.testing.assert_close(result["rows"], copy.deepcopy(model).eval()(data.tensors[0]).detach())
    assert result["more"][0] == data.tensors[0][:, 0].tolist()
    assert [len(row) for row in result["more"][1]] == [4] * 36 + [1]
    assert "of shape [] for 4 samples" in failure(lambda: lockstep.predict(model, data, squares, batch=4), 2)
