import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest


def run(folder, *jobs):
    """The results of a worker for each list of arguments, all running at once."""
    script, files = Path(__file__).with_name("worker.py"), [folder / f"{i}.npz" for i in (0, 1)]
    processes = [
        subprocess.Popen([sys.executable, script, file, *map(str, job)])
        for file, job in zip(files, jobs, strict=False)
    ]
    try:
        assert not any(process.wait(120) for process in processes)
    finally:
        for process in processes:
            process.kill()
    return [dict(np.load(file)) for file in files[: len(jobs)]]


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    return run(tmp_path_factory.mktemp("local"), [1], [3])


def test_several_devices_give_the_results_of_one(local):
    one, three = local
    assert (one["devices"], three["devices"]) == (1, 3)
    assert one["scores"].shape == (11, 200, 2) and np.ptp(one["scores"], axis=0).max() > 1
    np.testing.assert_array_equal(three["scores"], one["scores"])


def test_two_processes_give_the_results_of_one(local, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    for result in run(tmp_path, [2, port, 0], [2, port, 1]):
        np.testing.assert_array_equal(result["scores"], local[0]["scores"])
        assert result["few"].tolist() == [True]
