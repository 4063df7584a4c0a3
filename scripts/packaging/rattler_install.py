"""usage: rattler_install.py FOLDER SPEC...: what scripts/conda-prefix runs on a host without conda."""

import asyncio
import os
import re
import sys

import rattler  # type: ignore[import-not-found]


async def install(folder: str, specs: list[str]) -> None:
    # Older releases of rattler read NAME=VERSION=BUILD only as NAME VERSION.* BUILD.
    specs = [re.sub(r"=(.+?)(\.\*)?=", r" \1.* ", spec) for spec in specs]
    records = await rattler.solve(["conda-forge"], specs, virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, folder, show_progress=False)


if __name__ == "__main__":
    asyncio.run(install(sys.argv[1], sys.argv[2:]))
    os._exit(0)  # rattler's threads can crash an interpreter that shuts down in order.
