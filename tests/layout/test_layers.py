"""A C++ file includes only its own folder and those of lower layers."""

import re
from pathlib import Path

import pytest

pytestmark = pytest.mark.quick

ROOT = Path(__file__).resolve().parents[2]

# Lowest first. Folders on one line do not include each other. A file belongs to the longest path that it starts with.
LAYERS = [
    ["base", "proto"],
    ["kernels"],
    ["collectives"],
    ["coordinator", "worker/files"],
    ["worker/settings", "worker/launch", "worker/state/checkpoint"],
    ["worker/plan", "worker/hardware", "worker/report"],
    ["worker/task", "worker/connect"],
    ["worker/compute", "worker/membership"],
    ["worker/agreement"],
    ["worker/state"],
    ["worker/shards"],
    ["worker/trainer"],
    ["worker/status"],
    ["worker/run"],
    ["worker/job"],
    ["include", "bench/collectives"],
    ["zoo/common", "cli", "python"],
    ["zoo"],
    ["zoo/recommender", "zoo/speech", "zoo/vision", "zoo/predict"],
    ["bench"],
]
LEVEL = {folder: level for level, layer in enumerate(LAYERS) for folder in layer}

# A built-in model reaches the trainer through lockstep/trainer.h, as a user's does. Beside that it may use these.
MODELS_MAY_USE = (
    "worker/files/",
    "worker/plan/batch_plan.h",
    "worker/plan/permutation.h",
    "worker/settings/settings.h",
    "worker/task/assets.h",
    "worker/task/bad_sample.h",
)


def folder_of(path):
    folders = [folder for folder in LEVEL if path.startswith(folder + "/")]
    if folders == ["zoo"] and path.count("/") > 1:  # Each model's folder has its own place.
        folders = []
    assert folders, f"{path} is in no layer. Add its folder to LAYERS."
    return max(folders, key=len)


def includes():
    """Each (file, header) in which the header is one of ours."""
    for top in sorted({folder.split("/")[0] for folder in LEVEL}):
        for file in sorted((ROOT / top).rglob("*")):
            if file.suffix not in (".h", ".cpp", ".cu", ".cuh"):
                continue
            for header in re.findall(r'^\s*#\s*include ["<]((?:\w+|\.\.)/[^">]+)', file.read_text(), re.MULTILINE):
                header = f"include/{header}" if header.startswith("lockstep/") else header
                if (ROOT / header.split("/")[0]).is_dir():
                    yield file.relative_to(ROOT).as_posix(), header


def points_up(file, header):
    own, other = folder_of(file), folder_of(header)
    return own != other and LEVEL[other] >= LEVEL[own]


def test_no_include_points_up_the_layers():
    found = list(includes())
    assert len(found) > 500
    assert [pair for pair in found if points_up(*pair)] == []


@pytest.mark.parametrize(
    "file, header",
    [
        ("worker/trainer/step.cpp", "worker/job/job.h"),
        ("worker/state/checkpoint/safetensors.cpp", "worker/state/registry.h"),
        ("worker/job/job.cpp", "zoo/zoo.h"),
        ("zoo/vision/models.cpp", "zoo/speech/readers/audio.h"),
    ],
)
def test_an_include_of_a_higher_or_a_neighbouring_folder_is_noticed(file, header):
    assert points_up(file, header)


def test_built_in_models_use_the_trainers_public_header():
    of_models = (pair for pair in includes() if pair[0].startswith("zoo/") and folder_of(pair[0]) != "zoo/predict")
    private = [pair for pair in of_models if pair[1].startswith("worker/") and not pair[1].startswith(MODELS_MAY_USE)]
    assert private == []
