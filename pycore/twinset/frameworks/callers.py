"""Which framework is calling.

Lightning and Accelerate offer a loader no way to learn that they read ahead, rebuild it or count
its epochs from 0 again after a resume. So the loader looks at the stack, and only here.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

from twinset.versions import require_supported

_FRAMEWORKS = ("accelerate", "lightning", "lightning_fabric", "pytorch_lightning")


def frames_in(*modules: str, depth: int = 30) -> Iterator[FrameType]:
    """The callers whose module's name ends in one of `modules`, from the nearest outwards."""
    frame = sys._getframe(1).f_back
    while frame is not None and depth:
        name = frame.f_globals.get("__name__") or ""
        if name.endswith(modules):
            yield frame
        depth -= not name.startswith("twinset.")
        frame = frame.f_back


def check_callers() -> None:
    """Refuse a calling framework whose insides may differ, even in the names of its modules."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        library = (frame.f_globals.get("__name__") or "").partition(".")[0]
        if library in _FRAMEWORKS:
            require_supported(library)
        frame = frame.f_back


def caller_in(module: str) -> Any:
    """The object whose method is the nearest caller in `module`, if any."""
    return next((frame.f_locals.get("self") for frame in frames_in(module)), None)


def is_counting_passes() -> bool:
    """Whether `set_epoch` comes from a wrapper's own count of passes, which no resume restores."""
    frames = frames_in("fabric.wrappers", "accelerate.data_loader", depth=2)
    return any(frame.f_code.co_name == "__iter__" for frame in frames)


def is_gathering_predictions() -> bool:
    """Whether the caller is Trainer's evaluation, and wants more than the loss."""
    frames = frames_in("transformers.trainer", depth=1)
    return any(not frame.f_locals.get("prediction_loss_only", True) for frame in frames)


def is_trainer() -> bool:
    """Whether the caller is Hugging Face's Trainer."""
    return any(frames_in("transformers.trainer", "transformers.trainer_utils", depth=1))
