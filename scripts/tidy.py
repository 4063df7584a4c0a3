"""Runs clang-tidy on C++ and CUDA sources, with the flags of build/ turned into ones that clang accepts."""

import argparse
import json
import shlex
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

BUILD = Path(__file__).resolve().parent.parent / "build"


def preprocessor_flags(command: list[str]) -> Iterator[str]:
    words = iter(command)
    for word in words:
        if word in ("-isystem", "-idirafter"):
            yield from (word, next(words))
        elif word.startswith("-isystem="):
            yield from word.split("=", 1)
        elif word.startswith(("-I", "-D")):
            yield word


def clang_flags(source: Path, command: list[str]) -> list[str]:
    # Clang reports what GCC 12's own std::stable_sort calls. The build catches deprecated calls of ours.
    flags = ["-std=c++20", "-Wno-deprecated-declarations", *preprocessor_flags(command)]
    if source.suffix != ".cu":
        return flags
    toolkit = next(Path(word) for word in command if word.endswith("nvcc")).parent.parent
    # Clang's own CUDA header includes one of cuRAND's, which nothing here uses and the wheels lack.
    (empty := BUILD / "tidy-headers").mkdir(exist_ok=True)
    (empty / "curand_mtgp32_kernel.h").touch()
    cuda = ["-x", "cuda", "--cuda-host-only", f"--cuda-path={toolkit}", "-Wno-unknown-cuda-version"]
    return [*cuda, f"-I{empty}", *flags]


def nearest(source: Path, built: list[Path]) -> Path:
    """The built file whose flags best suit one that only another preset builds."""
    alike = (path for path in built if path.suffix == source.suffix)
    return max(alike, key=lambda path: sum(folder in path.parents for folder in source.parents))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("files", type=Path, nargs="+", help="headers are checked through the files that include them")
    arguments = parser.parse_args()

    entries = json.loads((BUILD / "compile_commands.json").read_text())
    commands = {Path(entry["file"]).resolve(): shlex.split(entry["command"]) for entry in entries}
    has_cuda = any(path.suffix == ".cu" for path in commands)
    sources = [path.resolve() for path in arguments.files if path.suffix in (".cpp", ".cu")]
    if not has_cuda:
        print("This build has no CUDA, so only the files that it compiles are checked.")
        sources = [source for source in sources if source in commands]

    def passes(source: Path) -> bool:
        command = commands.get(source) or commands[nearest(source, list(commands))]
        tidy = ["clang-tidy", "--quiet", str(source), "--", *clang_flags(source, command)]
        result = subprocess.run(tidy, cwd=BUILD, capture_output=True, text=True, check=False)
        if result.returncode != 0:
            print(result.stdout, result.stderr, sep="", flush=True)
        return result.returncode == 0

    with ThreadPoolExecutor(arguments.jobs) as pool:
        passed = sum(pool.map(passes, sources))
    print(f"clang-tidy passed {passed} of {len(sources)} files")
    return 0 if passed == len(sources) else 1


if __name__ == "__main__":
    sys.exit(main())
