"""The files that a command leaves: all of them whole, or none."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from jaxtyping import Float


@contextlib.contextmanager
def staged(folder: Path, names: list[str]) -> Iterator[Path]:
    """A scratch folder whose files `names` move into `folder` once the block has succeeded.

    A folder that cannot take them is refused before the block runs.
    """
    home = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not home.is_dir():
        raise NotADirectoryError(f"{home} is a file, so {folder} cannot be a folder. Change --out.")
    if not os.access(home, os.W_OK | os.X_OK):
        raise PermissionError(f"{home} cannot be written to. Change --out.")
    for name in names:
        if (folder / name).is_dir():
            raise IsADirectoryError(f"{folder / name} is a folder. Move it, or change --out.")
    # On the same file system, so that each move is atomic.
    with tempfile.TemporaryDirectory(prefix=".kkljax-", dir=home) as scratch:
        yield Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        for name in names:
            os.replace(Path(scratch, name), folder / name)


def write_states(
    path: Path, states: Float[np.ndarray, "T k"], times: Float[np.ndarray, " T"], burn_in: float
) -> None:
    """One line for each frame: its time, its components, and 1 if it lies in the burn-in."""
    k = states.shape[1]
    header = ",".join(["time", *(f"component_{i + 1}" for i in range(k)), "burn_in"])
    table = np.column_stack([times, states, times - times[0] < burn_in])
    np.savetxt(path, table, ["%.12g", *["%.9g"] * k, "%d"], ",", header=header, comments="")
