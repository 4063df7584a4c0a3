import jobs
import pytest


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    """The settings of each built-in model over small data."""
    folder = tmp_path_factory.mktemp("data")
    return {
        "cifar-cnn": dict(
            program=jobs.WORKER, model="cifar-cnn", data=jobs.write_images(folder / "images"), batch=25, shift=1
        ),
        "two-tower": dict(
            program=jobs.WORKER,
            model="two-tower",
            data=jobs.write_ratings(folder / "ratings.csv"),
            batch=100,
            dim=16,
            history=4,
        ),
    }


@pytest.fixture(scope="session")
def alone(tmp_path_factory):
    """The one-worker run of some settings, made once however many tests compare themselves with it."""
    made = {}

    def run(**settings):
        key = str(sorted(settings.items()))
        if key not in made:
            made[key] = jobs.train(tmp_path_factory.mktemp("alone"), **settings)
        return made[key]

    return run
