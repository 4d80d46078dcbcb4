"""The files that a command leaves: all of them whole, or none."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from jaxtyping import Float

PHASE_HEADER = "time,phase,amplitude,burn_in"


@contextlib.contextmanager
def staged(folder: Path, names: list[str]) -> Iterator[Path]:
    """A scratch folder whose files among `names` move into `folder` once the block has succeeded.

    A folder that cannot take them is refused before the block runs.
    """
    home = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not home.is_dir():
        raise NotADirectoryError(
            f"{home} is a file, so {folder} cannot be a folder. Choose another path."
        )
    if not os.access(home, os.W_OK | os.X_OK):
        raise PermissionError(f"{home} cannot be written to. Choose another path.")
    for name in names:
        if (folder / name).is_dir():
            raise IsADirectoryError(
                f"{folder / name} is a folder. Move it, or choose another path."
            )
    # On the same file system, so that each move is atomic.
    with tempfile.TemporaryDirectory(prefix=".kkljax-", dir=home) as scratch:
        yield Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        for name in names:
            if Path(scratch, name).exists():
                os.replace(Path(scratch, name), folder / name)


def write_states(
    path: Path, states: Float[np.ndarray, "T k"], times: Float[np.ndarray, " T"], burn_in: float
) -> None:
    """One line for each frame: its time, its components, and 1 if it lies in the burn-in."""
    columns = [f"component_{i + 1}" for i in range(states.shape[1])]
    _write_table(path, ",".join(["time", *columns, "burn_in"]), times, states, burn_in)


def write_phase(
    path: Path, theta: np.ndarray, amplitude: np.ndarray, times: np.ndarray, burn_in: float
) -> None:
    """The same for the unwrapped phase and the amplitude."""
    _write_table(path, PHASE_HEADER, times, np.c_[theta, amplitude], burn_in)


def _write_table(
    path: Path, header: str, times: np.ndarray, values: np.ndarray, burn_in: float
) -> None:
    table = np.column_stack([times, values, times - times[0] < burn_in])
    formats = ["%.12g", *["%.9g"] * values.shape[1], "%d"]
    np.savetxt(path, table, formats, ",", header=header, comments="")
