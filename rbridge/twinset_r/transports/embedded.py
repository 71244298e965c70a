"""Python is the host, and R runs inside it through rpy2."""

from __future__ import annotations

import os
import random
import sys
from typing import Any

from twinset.versions import require_supported
from twinset_r import installation, wire
from twinset_r.conditions import SetupError
from twinset_r.interrupts import Interrupts
from twinset_r.session import Session

#: The C variable in which R's own handler of Ctrl-C leaves word.
_INTERRUPT_FLAG = "UserBreak" if sys.platform == "win32" else "R_interrupts_pending"


class EmbeddedSession(Session):
    def __init__(self) -> None:
        super().__init__()
        os.environ.setdefault("R_HOME", installation.r_home())
        try:
            from rpy2 import rinterface
        except ImportError as error:
            raise SetupError(
                'Running R inside Python needs rpy2: run `pip install "rpy2>=3.6,<4"`. '
                "With `process=True`, R runs in a process of its own and does not need it."
            ) from error
        except Exception as error:
            raise SetupError(
                f"rpy2 could not load R: {error}. Pass `process=True`, which does not need rpy2. "
                'With R before 4.5, `pip install rpy2 "rpy2-rinterface<3.6.6"` may help too.'
            ) from error
        require_supported("rpy2")
        from rpy2.rinterface_lib import openrlib

        rinterface.initr()
        self._r, self._ffi, self._r_lock = openrlib.rlib, openrlib.ffi, openrlib.rlock
        base = rinterface.baseenv
        boot = base["source"](str(installation.BOOT), local=base["new.env"]())[0]
        problem = boot(rinterface.StrSexpVector(installation.boot_arguments()))
        if len(problem):
            raise SetupError(problem[0])
        namespace = base["getNamespace"]("twinset")

        def serve(request: Any) -> Any:
            reply = self.serve(self._read(request.__sexp__._cdata))
            return rinterface.ByteSexpVector.from_memoryview(memoryview(reply))

        self._callback = rinterface.rternalize(serve)
        namespace["embed"](self._callback)
        self._serve_in_r = namespace["serve"]
        self._process = os.getpid()

    def exchange(self, message: bytearray) -> Any:
        if self._process != os.getpid():
            # Each of torch's forked workers would otherwise draw the same numbers in R.
            self._process = os.getpid()
            self.call("seed", random.getrandbits(31))
        # Python's own handler would raise inside one of rpy2's callbacks, where it is ignored.
        try:
            with Interrupts(self._interrupt):
                return self._evaluate(message)
        except KeyboardInterrupt:
            setattr(self._r, _INTERRUPT_FLAG, 0)
            raise

    def _interrupt(self, count: int) -> None:
        setattr(self._r, _INTERRUPT_FLAG, 1)

    def _evaluate(self, message: bytearray) -> bytes:
        # R's C interface, as rpy2 exposes it. Its Python wrappers cost more than a batch does.
        r, failed = self._r, self._ffi.new("int *", 0)
        with self._r_lock:
            request = r.Rf_protect(r.Rf_allocVector(wire.RAW, len(message)))
            try:
                self._ffi.memmove(r.RAW(request), message, len(message))
                call = r.Rf_lang2(self._serve_in_r.__sexp__._cdata, request)
                r.Rf_unprotect(1)
                reply = r.R_tryEval(r.Rf_protect(call), r.R_GlobalEnv, failed)
            finally:
                r.Rf_unprotect(1)
            if failed[0]:
                # `serve()` catches every error, so only an interrupt can escape it.
                raise KeyboardInterrupt
            return self._read(reply)

    def _read(self, raw: Any) -> bytes:
        return bytes(self._ffi.buffer(self._r.RAW(raw), self._r.Rf_xlength(raw)))
