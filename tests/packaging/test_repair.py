"""The repair of a wheel, on a small one whose program uses the toolchain's libraries and a recent libstdc++."""

import subprocess
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
TOOLS = ROOT / ".tools"
PROGRAM = """
#include <hwy/targets.h>
#include <unicode/unistr.h>
#include <charconv>
#include <filesystem>
#include <iostream>

int main() {
  if (hwy::SupportedTargets() == 0) return 1;
  char digits[32]{};
  std::to_chars(digits, digits + 31, 0.1);
  std::string upper;
  std::cout << digits << ' ' << icu::UnicodeString{u"stra\\u00dfe"}.toUpper().toUTF8String(upper);
  try {
    std::cout << std::filesystem::file_size("/no/such/file");
  } catch (const std::filesystem::filesystem_error& error) {
    std::cout << ' ' << error.path1().string() << ' ' << (error.code() == std::errc::no_such_file_or_directory);
  }
}
"""


def needs(path):
    return pytest.mark.skipif(not (TOOLS / path).exists(), reason=f"scripts/setup --tests has not made .tools/{path}")


def output_of(*command, **options):
    return subprocess.check_output(command, text=True, timeout=300, **options)


@needs("repair")
def test_a_repaired_wheel_runs_on_its_own_libraries_and_the_oldest_libstdcxx(tmp_path):
    tree = tmp_path / "tree"
    (info := tree / "lockstep_train-1.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: lockstep-train\nVersion: 1\n")
    (info / "WHEEL").write_text("Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: py3-none-linux_x86_64\n")
    (built := tree / "_lockstep_native/libexec/program").parent.mkdir(parents=True)
    flags = ["-std=c++20", f"-I{TOOLS}/toolchain/include", "-xc++", "-", "-licuuc", "-lhwy"]
    output_of(TOOLS / "toolchain/bin/g++", *flags, "-o", built, input=PROGRAM)
    assert b"GLIBCXX_3.4.29" in built.read_bytes()
    output_of(TOOLS / "repair/bin/wheel", "pack", tree, cwd=tmp_path)

    repair = [TOOLS / "repair/bin/python", ROOT / "scripts/packaging/repair.py"]
    name = output_of(*repair, *tmp_path.glob("*.whl"), tmp_path).strip()
    assert name == "lockstep_train-1-py3-none-manylinux_2_28_x86_64.whl"
    zipfile.ZipFile(tmp_path / name).extractall(installed := tmp_path / "installed")
    (program := installed / built.relative_to(tree)).chmod(0o755)
    assert "\nicu " in (installed / info.name / "licenses/BUNDLED").read_text()
    assert list((installed / info.name / "licenses/icu").iterdir())
    assert str(TOOLS) not in output_of("ldd", program)
    for variables in ({}, {"LD_LIBRARY_PATH": TOOLS / "oldest-cxx/lib"}):
        assert output_of(program, env=variables | {"LD_BIND_NOW": "1"}) == "0.1 STRASSE /no/such/file 1"


@needs("actionlint")
def test_the_workflow_is_sound():
    assert output_of(TOOLS / "actionlint/bin/actionlint", ROOT / ".github/workflows/wheels.yml") == ""
