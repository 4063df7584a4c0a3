"""Prints, as JSON, where this interpreter's torch and the NVIDIA libraries that came with it are."""

import json
import runpy
import sys
from importlib.util import find_spec
from pathlib import Path


def first(root: Path, *patterns: str) -> str:
    """The first file under `root` that matches one of the patterns, or an empty string."""
    return next((str(path) for pattern in patterns for path in sorted(root.glob(pattern))), "")


def main() -> None:
    # Importing torch takes seconds, and nothing here needs more than its files.
    spec = find_spec("torch")
    if spec is None or spec.origin is None:
        sys.exit(f"{sys.executable} has no torch")
    torch = Path(spec.origin).parent
    version = runpy.run_path(str(torch / "version.py"))
    cuda = version.get("cuda") or ""
    nvidia = torch.parent / "nvidia"
    toolkit = f"cu{cuda.split('.')[0]}"
    parts = {
        "root": str(torch),
        "version": version["__version__"].split("+")[0],
        "cuda": cuda,
        "nvcc": first(nvidia, f"{toolkit}/bin/nvcc"),
        "cudart": first(nvidia, f"{toolkit}/lib/libcudart.so.*", "cuda_runtime/lib/libcudart.so.*"),
        "nccl": first(nvidia, "nccl/lib/libnccl.so.*"),
        "cudnn": first(nvidia, "cudnn/lib/libcudnn.so.*"),
    }
    print(json.dumps(parts))


if __name__ == "__main__":
    main()
