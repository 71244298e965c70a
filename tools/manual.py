"""Runs the manual's Python and R blocks, and writes what they print below them.

    python tools/manual.py [PAGE ...]

docs/architecture.md says how to write a page. tests/cross/test_manual.py checks the outputs.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PAGES = sorted([*ROOT.glob("docs/*.md"), *ROOT.glob("vignettes/*.md")])
BLOCK = re.compile(
    r"(?P<source>^```(?P<language>python|r)\n(?P<code>.*?)^```\n)(?:\n```text\n.*?^```\n)?",
    re.S | re.M,
)
IMAGE = re.compile(r"\n!\[[^]]*\]\((.*?)\)")
SECONDS_FOR_A_PAGE = 600

# Each interpreter reads the names of files to run. After each it prints a form feed and the status.
PYTHON = """
def _run_blocks():
    import sys, traceback, twinset.notices
    twinset.notices.sinks[:] = [print]
    for name in sys.stdin:
        status = "ok"
        try:
            with open(name.strip(), encoding="utf-8") as file:
                exec(compile(file.read(), file.name, "exec"), globals())
        except Exception as error:
            traceback.print_exc()
            print(f"{type(error).__name__}: {error}")
            status = "failed"
        print("\\f" + status, flush=True)
_run_blocks()
"""
R = """
options(width = 90, cli.unicode = FALSE, cli.num_colors = 1, warn = 1)
options(device = function() grDevices::png("plot.png", 640, 360))
local({
  names <- file("stdin", "r")
  show <- function(message) {
    if (!inherits(message, "packageStartupMessage")) writeLines(trimws(conditionMessage(message)))
    invokeRestart("muffleMessage")
  }
  while (length(name <- readLines(names, 1))) {
    status <- tryCatch({
      withCallingHandlers(source(name, print.eval = TRUE, encoding = "UTF-8"), message = show)
      "ok"
    }, error = function(error) {
      writeLines(paste("Error:", conditionMessage(error)))
      "failed"
    })
    graphics.off()
    writeLines(paste0(intToUtf8(12), status))
    flush(stdout())
  }
})
"""
INTERPRETERS = {"python": (sys.executable, PYTHON), "r": ("Rscript", R)}


class BlockError(Exception):
    """A block failed, or was meant to fail and did not."""


@cache
def has_r_torch() -> bool:
    code = "cat(length(find.package(c('torch', 'luz'), quiet = TRUE)))"
    return subprocess.check_output(["Rscript", "-e", code], text=True) == "2"


@contextmanager
def interpreter(language: str, scratch: Path, folder: Path) -> Iterator[Callable[[str], str]]:
    """A new process in `folder`, as a function that runs code there and returns its output."""
    program, loop = INTERPRETERS[language]
    script, block, log = (scratch / f"{name}.{language}" for name in ("loop", "block", "log"))
    script.write_text(loop)
    shutil.copytree(ROOT / "docs" / "data", folder, dirs_exist_ok=True)
    settings = {"TWINSET_CACHE_DIR": str(scratch / "cache"), "OMP_NUM_THREADS": "1"}

    def run(code: str) -> str:
        block.write_text(code, encoding="utf-8")
        print(block, file=process.stdin, flush=True)
        printed, status = "", "ended the process or timed out"
        for line in process.stdout:
            text, end, rest = line.partition("\f")
            printed += text
            if end:
                status = rest.strip()
                break
        if status != ("failed" if code.startswith("# An error") else "ok"):
            raise BlockError(f"Unexpected: {status}\n\n{code}\n{printed}\n{log.read_text()}")
        printed = printed.replace(f"{folder.resolve()}{os.sep}", "")
        return "\n".join(line.rstrip() for line in printed.strip("\n").splitlines())

    with (
        log.open("w") as errors,
        subprocess.Popen(
            [program, script],
            cwd=folder,
            env=os.environ | settings,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=errors,
            encoding="utf-8",
        ) as process,
    ):
        watchdog = threading.Timer(SECONDS_FOR_A_PAGE, process.kill)
        watchdog.start()
        try:
            yield run
        finally:
            watchdog.cancel()


def render(page: Path) -> tuple[str, dict[Path, bytes], int]:
    """The page with fresh outputs, its plots, and how many blocks were skipped without R torch."""
    text = page.read_text(encoding="utf-8")
    running: dict[str, Callable[[str], str]] = {}
    plots: dict[Path, bytes] = {}
    skipped = 0

    def refresh(block: re.Match[str]) -> str:
        nonlocal skipped
        language, code = block["language"], block["code"]
        folder = scratch / ("both" if "<!-- one folder -->" in text else language)
        folder.mkdir(exist_ok=True)
        if code.startswith("# Not run"):
            return block["source"]
        if code.startswith("# Needs R torch") and not has_r_torch():
            skipped += 1
            return block[0]
        if named := re.match(r"# File: (\S+)", code):
            (folder / named[1]).write_text(code, encoding="utf-8")
            return block["source"]
        if language not in running:
            running[language] = stack.enter_context(interpreter(language, scratch, folder))
        printed = running[language](code)
        if (plot := folder / "plot.png").exists():
            plots[page.parent / IMAGE.search(text, block.end())[1]] = plot.read_bytes()
            plot.unlink()
        return block["source"] + (f"\n```text\n{printed}\n```\n" if printed else "")

    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        return BLOCK.sub(refresh, text), plots, skipped


def rewrite(page: Path) -> bool:
    try:
        text, plots, skipped = render(page)
    except BlockError as error:
        print(f"{page.name}: {error}", flush=True)
        return False
    page.write_text(text, encoding="utf-8")
    for path, picture in plots.items():
        path.write_bytes(picture)
    if skipped:
        print(f"{page.name}: skipped {skipped} blocks that need R torch and luz", flush=True)
    return True


if __name__ == "__main__":
    with ThreadPoolExecutor(2) as pool:
        done = list(pool.map(rewrite, [Path(name) for name in sys.argv[1:]] or PAGES))
    sys.exit(not all(done))
