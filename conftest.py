import numpy
import pytest

import twinset


@pytest.fixture(autouse=True)
def _docstring_names(doctest_namespace):
    doctest_namespace.update(np=numpy, ts=twinset)
