"""Running tests against the simulated CUDA driver."""

import functools
import os
import subprocess
import sys

import pytest

from command import BUILD

SIMULATOR = BUILD / "gpu_sim"

needs_simulator = pytest.mark.skipif(
    not (SIMULATOR / "libcuda.so.1").exists(), reason="the simulator needs the CUDA toolkit"
)


def start(*command, driver=SIMULATOR, **settings):
    environment = os.environ | settings | {"LD_LIBRARY_PATH": str(driver)}
    return subprocess.run(
        command, env=environment, capture_output=True, text=True, timeout=120, check=False
    )


def on_simulator(test):
    """Runs a test in a process of its own, so that no other library meets the simulator."""

    @needs_simulator
    @functools.wraps(test)
    def in_child():
        path = test.__code__.co_filename
        call = f"import runpy; runpy.run_path({path!r})[{test.__name__!r}].__wrapped__()"
        done = start(sys.executable, "-c", call, PYTHONPATH=os.pathsep.join(sys.path))
        assert done.returncode == 0, done.stderr

    return in_child
