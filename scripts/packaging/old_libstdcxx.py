"""Lets code from GCC 12 run on the libstdc++ of GCC 7, which is all that manylinux_2_28 promises.

A process must hold one libstdc++, and in Python torch has loaded the system's. So, as Red Hat's toolsets do, the few
newer functions come from GCC's static archive. They go into one small library, and the wheel's files stop asking
libstdc++ for the versions that introduced them.
"""

import struct
import subprocess
from pathlib import Path

from elftools.elf.elffile import ELFFile  # type: ignore[import-not-found]

TOOLS = Path(__file__).resolve().parents[2] / ".tools"
TOOLCHAIN = TOOLS / "toolchain"
OLDEST = TOOLS / "oldest-cxx/lib"
FIRST_VERSIONS = {"libstdc++.so.6": "GLIBCXX_3.4", "libgcc_s.so.1": "GCC_3.0"}
SUPPLEMENT = "liblockstep_stdcxx.so"
# libgcc's archive cannot export this. Highway calls it only to print half-precision vectors, so it may be missing.
NEVER_CALLED = {"__extendhfdf2"}
NO_VERSION, WEAK_FUNCTION = 1, 0x22  # As ELF's tables spell them.


def elf_files(tree: Path) -> list[Path]:
    return [path for path in sorted(tree.rglob("*")) if path.is_file() and path.read_bytes().startswith(b"\x7fELF")]


def versions_of(library: Path) -> dict[str, int]:
    """The names of the versions that it defines, with their hashes."""
    with library.open("rb") as file:
        definitions = ELFFile(file).get_section_by_name(".gnu.version_d")
        return {next(names).name: version["vd_hash"] for version, names in definitions.iter_versions()}


def drop_versions(path: Path, known: dict[str, dict[str, int]]) -> set[str]:
    """Makes the file ask these libraries for `known` versions only. Returns the symbols that it must find elsewhere."""
    content = bytearray(path.read_bytes())
    dropped, symbols = set(), set()
    with path.open("rb") as file:
        elf = ELFFile(file)
        needs = elf.get_section_by_name(".gnu.version_r")
        offset = needs["sh_offset"] if needs else 0
        for library, listed in needs.iter_versions() if needs else ():
            at = offset + library["vn_aux"]
            for version in listed:
                if library.name in known and version.name not in known[library.name]:
                    # An entry cannot be removed in place, so it gets the name of the library's first version.
                    first = FIRST_VERSIONS[library.name]
                    name_at = needs.stringtable["sh_offset"] + version["vna_name"]
                    struct.pack_into(f"{len(version.name)}s", content, name_at, first.encode())
                    struct.pack_into("<I", content, at, known[library.name][first])
                    dropped.add(version["vna_other"])
                at += version["vna_next"]
            offset += library["vn_next"]
        table, entries = map(elf.get_section_by_name, (".gnu.version", ".dynsym"))
        for index, symbol in enumerate(table.iter_symbols() if dropped else ()):
            if symbol["ndx"] in dropped:
                struct.pack_into("<H", content, table["sh_offset"] + 2 * index, NO_VERSION)
                if symbol.name in NEVER_CALLED:
                    content[entries["sh_offset"] + index * entries["sh_entsize"] + 4] = WEAK_FUNCTION
                else:
                    symbols.add(symbol.name)
    path.write_bytes(content)
    return symbols


def link_supplement(symbols: set[str], path: Path) -> None:
    compiler = TOOLCHAIN / "bin/x86_64-conda-linux-gnu-gcc"
    archive = subprocess.check_output([compiler, "-print-file-name=libstdc++.a"], text=True).strip()
    exports = f"{{ global: {' '.join(f'{symbol};' for symbol in sorted(symbols))} local: *; }};"
    options = [f"-soname={path.name}", "--version-script=/dev/stdin", "--no-undefined", "--gc-sections", "--strip-all"]
    options += [f"--undefined={symbol}" for symbol in sorted(symbols)]
    # The old library comes first, so the archive gives only what that lacks.
    libraries: list[str | Path] = [OLDEST / "libstdc++.so.6", archive, "-shared-libgcc", "-lm", "-pthread"]
    command = [compiler, "-shared", "-o", path, *(f"-Wl,{option}" for option in options), *libraries]
    subprocess.run(command, input=exports, text=True, check=True)


def suit_old_libstdcxx(tree: Path, libraries: Path) -> None:
    known = {name: versions_of(OLDEST / name) for name in FIRST_VERSIONS}
    newer = {file: symbols for file in elf_files(tree) if (symbols := drop_versions(file, known))}
    link_supplement(set().union(*newer.values()), libraries / SUPPLEMENT)
    for file in newer:
        subprocess.run(["patchelf", "--add-needed", SUPPLEMENT, file], check=True)
