import os
from pathlib import Path

import jax
import numpy as np
import pytest

# Several processes share a GPU.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

# The suite's time is nearly all compiling. Tests that start a process compile as users do.
jax.config.update("jax_disable_most_optimizations", True)
jax.config.update("jax_compilation_cache_dir", str(Path(__file__).parent.parent / ".jax_cache"))
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


@pytest.fixture(params=[np.float32, np.float64], ids=["float32", "float64"])
def dtype(request):
    """Run a test at each precision, with JAX set to it."""
    with jax.enable_x64(request.param is np.float64):
        yield request.param


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    """Trace the kernels that an accelerator gets, whatever device then runs them."""
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    jax.clear_caches()
    yield
    jax.clear_caches()


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def data():
    """The folder of real recordings."""
    folder = Path(os.environ.get("KKLJAX_DATA", "missing"))
    if not (folder / "video").is_dir():
        pytest.skip("KKLJAX_DATA does not name the folder of real recordings")
    return folder
