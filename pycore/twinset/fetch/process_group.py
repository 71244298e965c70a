"""A child process and the processes that it starts: out of reach of Ctrl-C, and ended together."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import sys
from typing import Any

if sys.platform == "win32":
    import ctypes
    from ctypes import wintypes

    _kernel = ctypes.WinDLL("kernel32")
    _kernel.CreateJobObjectW.restype = _kernel.OpenProcess.restype = wintypes.HANDLE
    _EXTENDED_LIMITS, _KILL_ON_JOB_CLOSE, _SET_QUOTA_AND_TERMINATE = 9, 0x2000, 0x101

    def popen_options(leads: bool) -> dict[str, Any]:
        # Without a console to share, as under RGui, each child would open a window.
        hidden = 0 if _kernel.GetConsoleCP() else subprocess.CREATE_NO_WINDOW
        return {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP | hidden}

    class ProcessGroup:
        """A job object. Windows also ends it when this process ends, however that happens.

        Rscript.exe and a virtual environment's python.exe only start the real program, so ending
        just the child is not enough.
        """

        def __init__(self, pid: int, leads: bool) -> None:
            self._job = wintypes.HANDLE(_kernel.CreateJobObjectW(None, None))
            # A JOBOBJECT_EXTENDED_LIMIT_INFORMATION, of which only the flags are set.
            limits = (wintypes.DWORD * 36)(0, 0, 0, 0, _KILL_ON_JOB_CLOSE)
            _kernel.SetInformationJobObject(
                self._job, _EXTENDED_LIMITS, limits, ctypes.sizeof(limits)
            )
            child = wintypes.HANDLE(_kernel.OpenProcess(_SET_QUOTA_AND_TERMINATE, False, pid))
            # If this is refused, the child still exits when its socket closes.
            _kernel.AssignProcessToJobObject(self._job, child)
            _kernel.CloseHandle(child)

        def kill(self) -> None:
            job, self._job = self._job, wintypes.HANDLE()
            if job:
                _kernel.TerminateJobObject(job, 1)
                _kernel.CloseHandle(job)

else:

    def popen_options(leads: bool) -> dict[str, Any]:
        return {"start_new_session": leads}

    class ProcessGroup:
        """A child of the user's process `leads` a session, and its own children stay in that."""

        def __init__(self, pid: int, leads: bool) -> None:
            self._pid, self._leads = pid, leads

        def kill(self) -> None:
            if self._leads:
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(self._pid, signal.SIGKILL)
