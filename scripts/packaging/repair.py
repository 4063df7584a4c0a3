"""usage: repair.py WHEEL FOLDER: writes a self-contained copy of the wheel into the folder, and prints its name.

It runs in .tools/repair. auditwheel brings in the toolchain's libraries; torch's, NVIDIA's and pyarrow's stay outside.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from old_libstdcxx import TOOLCHAIN, elf_files, suit_old_libstdcxx

PLATFORM = "manylinux_2_28_x86_64"
FROM_TORCH = ["libtorch*", "libc10*", "libgomp.so.1", "libcudart.so.*", "libcudnn*", "libnccl.so.*"]
FROM_PYARROW = ["libarrow*", "libparquet*"]
LIBRARIES = "lockstep_train.libs"


def run(*command: str | Path) -> None:
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False)
    if done.returncode != 0:
        sys.exit(done.stdout)


def auditwheel(wheel: Path, folder: Path, *options: str) -> Path:
    excluded = [f"--exclude={pattern}" for pattern in FROM_TORCH + FROM_PYARROW]
    run("auditwheel", "repair", *options, *excluded, f"--wheel-dir={folder}", wheel)
    return next(folder.iterdir())


def copy_licences(tree: Path) -> None:
    """Those of the packages whose libraries are in the wheel, or whose headers were compiled into ours."""
    bundled = {re.sub(r"-[0-9a-f]{8}(?=\.)", "", path.name) for path in (tree / LIBRARIES).iterdir()}
    headers = {"cli11", "eigen", "libboost-headers", "libstdcxx", "nlohmann_json", "tomlplusplus"}
    licences = next(tree.glob("*.dist-info")) / "licenses"
    lines = ["These packages of conda-forge are in this wheel, unchanged but for how they are linked.\n"]
    for record in sorted((TOOLCHAIN / "conda-meta").glob("*.json")):
        package = json.loads(record.read_text())
        if package["name"] in headers or any(Path(file).name in bundled for file in package["files"]):
            lines.append(f"{package['name']} {package['version']} ({package['build']}): {package['license']}")
            for texts in Path(package["extracted_package_dir"]).glob("info/licenses"):
                shutil.copytree(texts, licences / package["name"])
    (licences / "BUNDLED").write_text("\n".join(lines) + "\n")


def repair(wheel: Path, work: Path) -> Path:
    run("wheel", "unpack", f"--dest={work / 'tree'}", auditwheel(wheel, work / "bundled", "--no-update-tags"))
    tree = next((work / "tree").iterdir())
    copy_licences(tree)
    suit_old_libstdcxx(tree, tree / LIBRARIES)
    for file in elf_files(tree):  # The toolchain's linker adds its own folder, which must not be searched elsewhere.
        places = ["_lockstep_native/lib", LIBRARIES, *(["pyarrow"] if "parquet" in file.name else [])]
        folders = [os.path.relpath(tree / place, file.parent) for place in places]
        run("patchelf", "--force-rpath", "--set-rpath", ":".join(f"$ORIGIN/{folder}" for folder in folders), file)
    run("wheel", "pack", f"--dest-dir={work}", tree)
    # This fails if anything is still too new for the platform.
    return auditwheel(next(work.glob("*.whl")), work / "checked", f"--plat={PLATFORM}", "--only-plat")


if __name__ == "__main__":
    os.environ["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    os.environ["AUDITWHEEL_LD_LIBRARY_PATH"] = str(TOOLCHAIN / "lib")
    with tempfile.TemporaryDirectory() as folder:
        repaired = repair(Path(sys.argv[1]), Path(folder))
        shutil.copy(repaired, sys.argv[2])
        print(repaired.name)
