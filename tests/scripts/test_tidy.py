"""scripts/tidy.py and the real clang-tidy, on a folder of three files that it checks together."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.quick

ROOT = Path(__file__).resolve().parents[2]


def tidy(project, middle):
    for folder in ("scripts", "build", "base"):
        (project / folder).mkdir()
    for name in ("scripts/tidy.py", ".clang-tidy"):
        shutil.copy(ROOT / name, project / name)
    (project / "base/shared.h").write_text("#pragma once\nnamespace shared {\nint count();\n}\n")
    sources = [project / "base" / name for name in ("a.cpp", "b.cpp", "c.cpp")]
    for source, line in zip(sources, ["static int first() { return 1; }", middle, "int last();"], strict=True):
        source.write_text(f'#include "shared.h"\n{line}')
    (unity := project / "build/Unity/all.cxx").parent.mkdir()
    unity.write_text("".join(f'#include "{source}"\n' for source in sources))
    commands = [{"file": str(unity), "command": "g++"}]
    (project / "build/compile_commands.json").write_text(json.dumps(commands))
    return subprocess.run([sys.executable, project / "scripts/tidy.py", *sources], capture_output=True, text=True)


@pytest.mark.parametrize("middle", ["int second();", "static int first() { return 2; }"])
def test_sound_files_pass_even_if_they_share_a_private_name(tmp_path, middle):
    done = tidy(tmp_path, middle)
    assert done.returncode == 0
    assert "passed 3 of 3 files" in done.stdout


@pytest.mark.parametrize(
    ("middle", "check"),
    [
        ("int* nothing() { return 0; }", "modernize-use-nullptr"),
        ("using shared::count;", "misc-unused-using-decls"),
        ('#include "shared.h"', "readability-duplicate-include"),
    ],
)
def test_a_finding_is_reported_at_its_own_file_and_line(tmp_path, middle, check):
    done = tidy(tmp_path, middle)
    assert done.returncode == 1
    assert f"{tmp_path}/base/b.cpp:2:" in done.stdout
    assert check in done.stdout
    assert "passed 2 of 3 files" in done.stdout
