"""R datasets in Python: `twinset_r.source("data.R")["my_dataset"](...)`."""

from twinset_r import entry, proxies
from twinset_r.conditions import RError, RWarning, SetupError
from twinset_r.namespace import package, source
from twinset_r.session import Services, Session

Session.services = Services(entry.OPERATIONS, proxies.link, proxies.proxy)

__all__ = ["RError", "RWarning", "SetupError", "package", "source"]
