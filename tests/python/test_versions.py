"""Frameworks whose private parts twinset reads are refused in versions that it does not know."""

import sys
import types

import numpy as np
import pytest

import twinset as ts
from twinset.versions import require_supported


@pytest.fixture
def called_from(monkeypatch):
    """Runs code as a module of a made-up release of a framework."""

    def run(library, version, code):
        require_supported.cache_clear()
        monkeypatch.setitem(sys.modules, library, types.SimpleNamespace(__version__=version))
        loader = ts.DataLoader(ts.TensorDataset(x=np.arange(4)), 2, output="numpy")
        return eval(code, {"__name__": f"{library}.renamed", "loader": loader})

    yield run
    require_supported.cache_clear()


@pytest.mark.parametrize(
    ("library", "version", "code"),
    [
        ("lightning", "3.0.0", "iter(loader)"),
        ("pytorch_lightning", "1.9.5", "iter(loader)"),
        ("accelerate", "0.34.2", "loader.batch_sampler"),
        ("accelerate", "2.0.0.dev0", "loader.dataset"),
    ],
)
def test_an_unknown_release_is_refused(called_from, library, version, code):
    with pytest.raises(ts.TwinsetError, match=f"does not work with .* {version}. Run `pip"):
        called_from(library, version, code)


def test_a_later_minor_release_gets_a_warning(called_from):
    with pytest.warns(UserWarning, match="tested up to lightning"):
        assert len(called_from("lightning", "2.99.0", "list(loader)")) == 2
