"""Starts the stand-ins in each process that the tests start, such as a loader's worker."""

import stand_ins

stand_ins.install()
