"""The image classifiers on class folders, and the ResNets beside torchvision's."""

import json
import os
import shutil
import subprocess

import jobs
import needs
import numpy as np
import pytest
import released
import torch
from PIL import Image
from safetensors.torch import load_file, save_file
from torch.nn import functional
from torchvision import datasets, models
from torchvision.transforms import v2

CLASSES = ["blue", "grün", "red, dark"]
NORMALISED = [v2.ToImage(), v2.ToDtype(torch.float32, scale=True)]
NORMALISED += [v2.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])]


@pytest.fixture(autouse=True)
def one_thread():
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


def write_classes(folder, each, size=None):
    """Noise with a tint that gives the class away, as JPEG and PNG."""
    generator = np.random.default_rng(each)
    for label, name in enumerate(CLASSES):
        (folder / name).mkdir(parents=True)
        for number in range(each):
            pixels = generator.integers(0, 180, (8, 8, 3), dtype=np.uint8)
            pixels[..., 2 - label] += 70
            picture = Image.fromarray(pixels).resize(size or tuple(generator.integers(20, 90, 2).tolist()))
            picture.save(folder / name / f"{number}.{'png' if number % 2 else 'jpg'}")
    return folder


def train(out, workers=1, **settings):
    return jobs.train(out, workers, program=jobs.WORKER, cache=out.parent / "cache", **settings)


def predict(run, *arguments):
    command = [jobs.LOCKSTEP, "predict", run.out, "--json", "--device=cpu", "--threads=1", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=jobs.TIMEOUT)
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def as_tensors(folder, *transforms):
    data = datasets.ImageFolder(folder, v2.Compose([*transforms, *NORMALISED]))
    return torch.stack([image for image, _ in data]), torch.tensor(data.targets), [path for path, _ in data.samples]


def assert_same_logits(run, model, folder, *transforms, tolerance=1e-4):
    """Up to the constant that a softmax removes."""
    images, _, paths = as_tensors(folder, *transforms)
    model.load_state_dict(load_file(run.out / "model.safetensors"), strict=True)
    with torch.no_grad():
        expected = model.eval()(images).log_softmax(1).numpy()
    tops = [{each["name"]: each["probability"] for each in line["top"]} for line in predict(run, "--top=3", *paths)]
    assert expected.std(0).min() > 20 * tolerance
    assert np.log([[top[name] for name in CLASSES] for top in tops]) == pytest.approx(expected, abs=tolerance)


def test_resnet18_follows_torchvision_for_twenty_steps(tmp_path):
    """A batch is the whole set, so that the order of samples does not matter."""
    folder = write_classes(tmp_path / "data", each=4, size=(40, 40))
    torch.manual_seed(0)
    model = models.resnet18(num_classes=3)
    for name, parameter in model.named_parameters():
        if name.endswith("bn2.weight"):
            parameter.data.fill_(0.1)  # At 1, so small a batch magnifies rounding a thousandfold.
    save_file(model.state_dict(), start := tmp_path / "start.safetensors")
    rule = dict(lr=1e-3, momentum=0.9, weight_decay=0.01, schedule="constant", warmup=0, batch=12, micro_batch=12)
    settings = dict(model="resnet18", stem="large", augment="none", eval_share=0, steps=20)
    run = train(tmp_path / "run", data=folder, init=start, **settings, **rule)

    images, labels, _ = as_tensors(folder)
    groups = [{"params": [p], "weight_decay": 0.01 * (p.dim() > 1)} for p in model.parameters()]
    optimizer = torch.optim.SGD(groups, lr=1e-3, momentum=0.9)
    losses = []
    for _ in range(20):
        optimizer.zero_grad()
        loss = functional.cross_entropy(model(images), labels)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())

    assert losses[-1] < losses[0] / 4
    assert run.losses == pytest.approx(losses, rel=1e-3)
    jobs.assert_close(run.weights, {name: value.numpy() for name, value in model.state_dict().items()}, 2e-2)
    assert_same_logits(run, model, folder)


def test_resnet50_takes_torchvisions_weights_under_a_new_head_and_gives_them_back(tmp_path):
    folder = write_classes(tmp_path / "data", each=2, size=(96, 80))
    torch.manual_seed(0)
    donor = models.resnet50()
    for _ in range(10):
        with torch.no_grad():
            donor(torch.randn(4, 3, 32, 32))  # Gives it running statistics.
    save_file(donor.state_dict(), start := tmp_path / "start.safetensors")
    run = train(tmp_path / "run", model="resnet50", data=folder, init=start, image_size=70, steps=1, lr=1e-5)
    assert "Took 318 of 320 tensors" in run.log
    assert "'fc.weight' (F32 [1000, 2048] in the file, [3, 2048] here)" in run.log
    assert_same_logits(run, models.resnet50(num_classes=3), folder, v2.Resize(80), v2.CenterCrop(70))


@pytest.mark.parametrize(
    "settings",
    [dict(model="resnet18", width=4, image_size=16), dict(model="resnet50", width=2, image_size=24, augment="crop")],
    ids=["resnet18", "resnet50"],
)
def test_one_hash_on_one_and_three_workers_with_bad_files_among_the_good(tmp_path, settings):
    folder = write_classes(tmp_path / "data", each=20)
    (folder / "blue/empty.jpg").touch()
    (cut := folder / "blue/0.jpg").write_bytes(cut.read_bytes()[:-60])
    settings = settings | dict(data=folder, exact=True, batch=12, epochs=2)
    one, three = train(tmp_path / "one", **settings), train(tmp_path / "three", 3, **settings)
    assert one.hash == three.hash
    for run in (one, three):
        assert run.summary["skipped_samples"] == 2
        assert run.log.count("blue/empty.jpg': the file is empty; it is skipped") == 1
        assert run.log.count("blue/0.jpg': the file is cut short; it is skipped") == 1


def test_one_picture_filed_under_twelve_classes_is_in_the_top_five_of_five(tmp_path):
    picture = Image.fromarray(np.random.default_rng(1).integers(0, 255, (16, 16, 3), dtype=np.uint8))
    for folder in (tmp_path / "data" / split / str(label) for split in ("train", "val") for label in range(12)):
        folder.mkdir(parents=True)
        picture.save(folder / "same.png")
    run = train(tmp_path / "run", model="resnet18", width=4, data=tmp_path / "data", image_size=16, batch=12, steps=1)
    assert (run.summary["eval"]["accuracy"], run.summary["eval"]["accuracy@5"]) == pytest.approx((1 / 12, 5 / 12))


@pytest.mark.parametrize("settings", [dict(model="cifar-cnn"), dict(model="resnet18", width=4)], ids=["cnn", "resnet"])
def test_a_run_learns_class_folders_and_predicts_without_them(tmp_path, settings):
    write_classes(tmp_path / "data/train", each=20)
    write_classes(tmp_path / "data/val", each=5)
    run = train(tmp_path / "run", 2, data=tmp_path / "data", image_size=16, batch=20, epochs=15, **settings)
    assert (run.summary["eval"]["samples"], run.summary["eval"]["accuracy"]) == (15, 1)
    shutil.rmtree(tmp_path / "data")
    fresh = write_classes(tmp_path / "fresh", each=2)
    assert [line["top"][0]["name"] for line in predict(run, fresh)] == [name for name in CLASSES for _ in range(2)]


@released.each_version_of("resnet18-small.toml")
def test_the_example_trains(tmp_path, example):
    run = train(tmp_path / "run", job_file=example, data=jobs.write_images(tmp_path / "data", train=16, test=4))
    assert run.summary["status"] == "finished"
    assert 'model = "resnet18"' in (run.out / "job.toml").read_text()


def test_a_model_of_grey_idx_images_predicts_from_a_larger_colour_picture(tmp_path):
    run = train(tmp_path / "run", data=jobs.write_images(tmp_path / "data"), batch=20, epochs=3)
    pixels = np.full((48, 48, 3), 80, np.uint8)
    pixels[24:28] = 255
    Image.fromarray(pixels).save(tmp_path / "stripe.png")
    assert predict(run, tmp_path / "stripe.png")[0]["top"][0]["name"] == "2"


def test_predict_keeps_to_a_cpu_quota(tmp_path):
    needs.that(len(os.sched_getaffinity(0)) > 1, "two cores")
    run = train(tmp_path / "run", data=jobs.write_images(tmp_path / "data"), steps=1)
    Image.new("RGB", (12, 12)).save(tmp_path / "black.png")
    # Files stand in for a cgroup of either version.
    limit = "mount -t tmpfs tmpfs /sys/fs/cgroup && cd /sys/fs/cgroup && mkdir cpu && echo $0 1 >cpu.max"
    limit += ' && cp cpu.max cpu && exec "$@"'

    def has_a_second_thread(quota):
        command = [*needs.own_network("--mount"), "sh", "-c", limit, quota, jobs.LOCKSTEP, "predict", run.out]
        variables = os.environ | {"OMP_DISPLAY_AFFINITY": "true", "OMP_AFFINITY_FORMAT": "thread %n works"}
        done = subprocess.run([*command, tmp_path / "black.png"], env=variables, capture_output=True, check=True)
        return b"thread 1 works" in done.stdout + done.stderr

    assert (has_a_second_thread("1"), has_a_second_thread("2")) == (False, True)
