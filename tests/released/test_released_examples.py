"""No released example is lost. The tests that run them are marked with released.each_version_of."""

import hashlib

import pytest
import released

pytestmark = pytest.mark.quick

# The start of the SHA-256 of each file as it was released. These must never change.
DIGESTS = {
    "cpp_collectives/CMakeLists.txt": "44695bbb548275ea",
    "cpp_collectives/sums.cpp": "91927ab4d739d379",
    "cpp_trainer/CMakeLists.txt": "bf4085b55ce846b6",
    "cpp_trainer/rings.cpp": "821bb4329e5260f9",
    "ddp_backend.py": "3165b2f4b6eb5cba",
    "deepspeech2-small.toml": "5ced83efc50d637e",
    "fit.py": "70457dbd398b99ae",
    "resnet18-small.toml": "61eb7d3c9f95923b",
    "tacotron2-small.toml": "30ebe265e452734b",
    "two-tower-movielens.toml": "80943567210b8410",
}


@pytest.mark.parametrize("name", DIGESTS)
def test_each_released_file_is_unchanged_or_has_a_copy(name):
    versions = released.versions_of(name)
    digest = hashlib.sha256(versions.get("released", versions["current"]).read_bytes()).hexdigest()
    example = name.split("/")[0]
    assert digest.startswith(DIGESTS[name]), f"before you change examples/{example}, copy it into {released.COPIES}"
