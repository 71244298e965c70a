import numpy
import pytest

import twinset


@pytest.fixture(autouse=True)
def _docstring_names(doctest_namespace, tmp_path, monkeypatch):
    doctest_namespace.update(np=numpy, ts=twinset, tmp=tmp_path)
    monkeypatch.setenv("TWINSET_CACHE_DIR", str(tmp_path.parent / f"{tmp_path.name}-cache"))
