"""Finds this interpreter's torch, and the NVIDIA libraries that came with it. As a script, it prints JSON."""

import json
import re
import runpy
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple


class Torch(NamedTuple):
    root: str
    version: str  # Without a local part such as +cu130.
    cuda: str  # This and the paths below are empty if that part is not installed.
    nvcc: str
    cudart: str
    nccl: str
    cudnn: str


def first(roots: list[str], *patterns: str) -> str:
    return next((str(path) for root in roots for pattern in patterns for path in sorted(Path(root).glob(pattern))), "")


def find_torch() -> Torch | None:
    # Importing torch takes seconds, and nothing here needs more than its files.
    spec = find_spec("torch")
    if spec is None or spec.origin is None:
        return None
    root = Path(spec.origin).parent
    version = runpy.run_path(str(root / "version.py"))
    cuda = version.get("cuda") or ""
    toolkit = f"cu{cuda.split('.')[0]}"
    nvidia = [str(root.parent / "nvidia")]
    if elsewhere := find_spec("nvidia"):  # A virtual environment may add nvcc to a site's torch.
        nvidia += elsewhere.submodule_search_locations or []
    return Torch(
        root=str(root),
        version=version["__version__"].split("+")[0],
        cuda=cuda,
        nvcc=first(nvidia, f"{toolkit}/bin/nvcc"),
        cudart=first(nvidia, f"{toolkit}/lib/libcudart.so.*", "cuda_runtime/lib/libcudart.so.*"),
        nccl=first(nvidia, "nccl/lib/libnccl.so.*"),
        cudnn=first(nvidia, "cudnn/lib/libcudnn.so.*"),
    )


def minor_release(version: str) -> str:
    """2.11 for 2.11.1, and for a vendor's 2.11.0a0. LibTorch's C++ interface changes with each."""
    return ".".join(re.findall(r"\d+", version)[:2])


def wheel_label(version: str, cuda: str) -> str:
    """What follows the + in the version of a wheel for this torch, such as torch2.11.cu13."""
    return f"torch{minor_release(version)}." + (f"cu{cuda.split('.')[0]}" if cuda else "cpu")


if __name__ == "__main__":
    if (torch := find_torch()) is None:
        sys.exit(f"{sys.executable} has no torch")
    print(json.dumps(torch._asdict()))
