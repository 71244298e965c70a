import itertools
import signal
import subprocess
import sys

import pytest

# The third row spins until it is interrupted, once.
IN_R = """
    ds <- dataset(
      spin = TRUE,
      .length = function() 4,
      .getitem = function(i) {
        if (i == 3 && self$spin) {
          self$spin <- FALSE
          cat("ready\\n"); flush(stdout())
          repeat {}
        }
        i
      }
    )
"""
IN_PYTHON = """
    class Rows:
        spin = True
        def __len__(self): return 4
        def __getitem__(self, i):
            if i == 2 and self.spin:
                self.spin = False
                print("ready", flush=True)
                while True: pass
            return i + 1
"""
PYTHON_HOST = """
    import signal, sys, twinset, twinset_r
    signal.signal(signal.SIGINT, signal.default_int_handler)
    sys.stdout.reconfigure(line_buffering=True)
    names = twinset_r.source(sys.argv[1], process=sys.argv[2] == "True")
"""


def interrupted(command):
    """What the program prints, less the "ready", which is answered with Ctrl-C."""
    with subprocess.Popen(command, stdout=subprocess.PIPE, bufsize=0) as child:
        try:
            before = b"".join(itertools.takewhile(b"ready\n".__ne__, child.stdout))
            child.send_signal(signal.SIGINT)
            after = child.communicate(timeout=60)[0]
        finally:
            child.kill()
    assert child.returncode == 0
    return (before + after).decode().split()


def r_host(write, source, code):
    process = str(source == "remote python").upper()
    from_python = f"ds <- py_dataset(commandArgs(TRUE), 'Rows', {process})"
    script = f"library(twinset)\n{IN_R if source == 'r' else from_python}\n{code}"
    return ["Rscript", write(script), write(IN_PYTHON, ".py")]


def goes_on_where_it_stopped(words):
    """Rows that R had computed but not handed over come after the stop."""
    return words.index("stopped") <= 2 and [w for w in words if w != "stopped"] == list("1234")


@pytest.mark.parametrize("process", [False, True])
def test_ctrl_c_in_a_python_host(write, process):
    script = """
    batches = iter(twinset.DataLoader(names["ds"](), output="numpy"))
    try:
        for batch in batches:
            print(batch[0])
    except KeyboardInterrupt:
        print("stopped", *(batch[0] for batch in batches))
    """
    command = [sys.executable, write(PYTHON_HOST + script, ".py"), write(IN_R), str(process)]
    assert goes_on_where_it_stopped(interrupted(command))


@pytest.mark.parametrize("source", ["r", "python", "remote python"])
def test_ctrl_c_in_an_r_host(write, source):
    code = """
        iterator <- coro::as_iterator(dataloader(ds(), output = "array"))
        show <- function() loop(for (batch in iterator) cat(batch, "\\n"))
        tryCatch(show(), interrupt = function(e) cat("stopped\\n"))
        show()
    """
    assert goes_on_where_it_stopped(interrupted(r_host(write, source, code)))


@pytest.mark.parametrize("process", [False, True])
def test_ctrl_c_stops_python_code_that_r_has_called(write, process):
    script = """
    def spin():
        print("ready")
        while True: pass
    try:
        names["call_back"](spin)
    except KeyboardInterrupt:
        print("stopped", names["call_back"](lambda: 5))
    """
    r_code = write("call_back <- function(f) f()")
    command = [sys.executable, write(PYTHON_HOST + script, ".py"), r_code, str(process)]
    assert interrupted(command) == ["stopped", "5"]
