"""Install micromamba into a folder, for a machine that has Python but no conda."""

import asyncio
import os
import sys

from rattler import VirtualPackage, install, solve


async def main(prefix: str) -> None:
    records = await solve(["conda-forge"], ["micromamba"], virtual_packages=VirtualPackage.detect())
    await install(records, prefix, show_progress=False)


asyncio.run(main(sys.argv[1]))
# Rattler's threads can crash an interpreter that is shutting down.
os._exit(0)
