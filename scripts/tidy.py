"""Runs clang-tidy on C++ and CUDA sources, with the flags of build/ turned into ones that clang accepts.

Most of a file's time goes into parsing headers, so the files that the build compiles as one text are first checked as
one text. If that fails, they are checked singly, so that each finding is reported at its own file and line.
"""

import argparse
import json
import re
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BUILD = ROOT / "build"
# A change of macros makes readability-duplicate-include forget the includes before it.
SEPARATOR = "\n#define LOCKSTEP_NEXT_FILE\n#undef LOCKSTEP_NEXT_FILE\n"


def preprocessor_flags(command: list[str]) -> Iterator[str]:
    words = iter(command)
    for word in words:
        if word in ("-isystem", "-idirafter"):
            yield from (word, next(words))
        elif word.startswith("-isystem="):
            yield from word.split("=", 1)
        elif word.startswith(("-I", "-D")):
            yield word


@cache
def standard_headers(compiler: str) -> list[str]:
    """Flags that lead clang to this GCC's headers, as the system may have others or none."""
    runtime, sysroot = (
        subprocess.check_output([compiler, option], text=True).strip()
        for option in ("-print-libgcc-file-name", "-print-sysroot")
    )
    return [f"--gcc-install-dir={Path(runtime).parent}", f"--sysroot={sysroot or '/'}"]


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


def sources_in(compiled: Path) -> list[Path]:
    """The files that a unity build has put into this one, or else itself."""
    if compiled.parent.name != "Unity":
        return [compiled.resolve()]
    return [Path(name).resolve() for name in re.findall(r'#include "(.+)"', compiled.read_text())]


def nearest(source: Path, built: list[Path]) -> Path:
    """The built file whose flags best suit one that only another preset builds."""
    alike = (path for path in built if path.suffix == source.suffix)
    return max(alike, key=lambda path: sum(folder in path.parents for folder in source.parents))


def tidy(source: Path, flags: list[str]) -> subprocess.CompletedProcess[str]:
    command = ["clang-tidy", "--quiet", f"--config-file={ROOT / '.clang-tidy'}", str(source), "--", *flags]
    return subprocess.run(command, cwd=BUILD, capture_output=True, text=True, check=False)


def pass_together(sources: list[Path], flags: list[str]) -> bool:
    # Pasted and not included, as some checks look at the main file alone.
    with tempfile.NamedTemporaryFile("w", suffix=sources[0].suffix) as joined:
        joined.write(SEPARATOR.join(source.read_text() for source in sources))
        joined.flush()
        folders = sorted({f"-iquote{source.parent}" for source in sources})
        return tidy(Path(joined.name), [*flags, *folders]).returncode == 0


def count_passes(sources: list[Path], flags: list[str]) -> int:
    if len(sources) > 1 and pass_together(sources, flags):
        return len(sources)
    failures = [result for source in sources if (result := tidy(source, flags)).returncode != 0]
    for failure in failures:
        print(failure.stdout, failure.stderr, sep="", flush=True)
    return len(sources) - len(failures)


def cost(sources: list[Path], flags: list[str]) -> tuple[bool, int]:
    """A rough order of the time that a batch takes. Parsing LibTorch's headers outweighs all else."""
    return any("/torch/include" in flag for flag in flags), sum(source.stat().st_size for source in sources)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("files", type=Path, nargs="+", help="headers are checked through the files that include them")
    arguments = parser.parse_args()

    entries = json.loads((BUILD / "compile_commands.json").read_text())
    entry_of = {source: entry for entry in entries for source in sources_in(Path(entry["file"]))}
    sources = sorted(path.resolve() for path in arguments.files if path.suffix in (".cpp", ".cu"))
    if not any(path.suffix == ".cu" for path in entry_of) or not (ROOT / "zoo").exists():
        print("This build lacks CUDA or zoo/, so only the files that it compiles are checked.")
        sources = [source for source in sources if source in entry_of]

    compiler = next(word for entry in entries for word in shlex.split(entry["command"]) if word.endswith("++"))
    batches: dict[str, tuple[list[Path], list[str]]] = {}
    for source in sources:
        entry = entry_of.get(source) or entry_of[nearest(source, list(entry_of))]
        flags = [*standard_headers(compiler), *clang_flags(source, shlex.split(entry["command"]))]
        batches.setdefault(entry["file"] if source in entry_of else str(source), ([], flags))[0].append(source)

    longest_first = sorted(batches.values(), key=lambda batch: cost(*batch), reverse=True)
    with ThreadPoolExecutor(arguments.jobs) as pool:
        passed = sum(pool.map(lambda batch: count_passes(*batch), longest_first))
    print(f"clang-tidy passed {passed} of {len(sources)} files")
    return 0 if passed == len(sources) else 1


if __name__ == "__main__":
    sys.exit(main())
