"""R datasets in Python: `twinset_r.source("data.R")["my_dataset"](...)`."""

from twinset_r.conditions import RError, RWarning, SetupError
from twinset_r.namespace import package, source

__all__ = ["RError", "RWarning", "SetupError", "package", "source"]
