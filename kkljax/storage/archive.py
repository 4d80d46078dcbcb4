"""One object in one `.npz` file."""

import json
import os
import secrets
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from kkljax.arrays import is_traced
from kkljax.memory import require_room
from kkljax.storage.description import build, describe

FORMAT = 1
MOST_BYTES = 2**34
_MOST_DESCRIBED = 2**26

# The member that holds the description, as bytes of JSON.
_KEY = "kkljax"


def save(path: str | os.PathLike[str], model: Any) -> None:
    """Write anything that kkljax has fitted, or a list of such, to exactly `path`.

    An earlier file there is replaced only once the new one is whole.
    """
    if not isinstance(path, str | os.PathLike):
        raise TypeError("The path comes first: save(path, model).")
    if is_traced(model):
        raise TypeError("save needs values. Return the model from jit or vmap, then save it.")
    arrays: list[np.ndarray] = []
    text = json.dumps({"format": FORMAT, "model": describe(model, arrays)}).encode()
    _require_size(sum(x.nbytes + 128 for x in arrays) + len(text) + 128, len(text), "This model")
    path = Path(path).resolve()  # so that a link keeps pointing at the file
    if not path.parent.is_dir():
        raise FileNotFoundError(f"The folder {path.parent} does not exist. Make it first.")
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder. Give a file's name, such as model.npz.")
    scratch = path.with_name(f".kkljax-{secrets.token_hex(8)}")
    try:
        with scratch.open("xb") as file:
            if path.exists():
                scratch.chmod(path.stat().st_mode & 0o777)
            np.savez(file, *arrays, allow_pickle=False, **{_KEY: np.frombuffer(text, np.uint8)})
            file.flush()
            os.fsync(file.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def load(path: str | os.PathLike[str]) -> Any:
    """What `save` wrote. In a float32 process, a float64 model is rounded to float32."""
    with open(path, "rb") as file:
        try:
            archive = zipfile.ZipFile(file)
        except Exception as error:  # zipfile raises whatever its parsing of bad bytes does
            raise _unreadable(path, error) from error
        sizes = {member.filename: member.file_size for member in archive.infolist()}
        if f"{_KEY}.npy" not in sizes:
            raise _unreadable(path, "it has no description")
        _require_size(sum(sizes.values()), sizes[f"{_KEY}.npy"], str(path))
        require_room(sum(sizes.values()), str(path), "Load it on a larger machine")

        def read(name: str) -> np.ndarray:
            with archive.open(f"{name}.npy") as member:
                values = np.lib.format.read_array(member, allow_pickle=False)
                if member.read(1):  # at its end, zipfile has compared the checksum
                    raise ValueError("an array is longer than its header says")
            return values

        try:
            found = json.loads(read(_KEY).tobytes())
            if found["format"] <= FORMAT:
                return build(found["model"], lambda index: read(f"arr_{index}"))
        except Exception as error:
            raise _unreadable(path, error) from error
    raise ValueError(
        f"{path} has format {found['format']}, from a newer kkljax; this one reads up to format "
        f"{FORMAT}. Upgrade kkljax."
    )


def _require_size(size: int, described: int, what: str) -> None:
    if size > MOST_BYTES or described > _MOST_DESCRIBED:
        raise ValueError(
            f"{what} takes {size / 2**30:,.1f} GiB, over the limit for a saved file of "
            f"{MOST_BYTES >> 30} GiB with {_MOST_DESCRIBED >> 20} MiB of description. Save fewer "
            "models in each file, or fit on a region (roi)."
        )


def _unreadable(path: Any, cause: Any) -> ValueError:
    return ValueError(
        f"{path} is cut off, damaged, or not a file that kkljax saved: {cause}. Copy it again, or "
        "fit and save the model anew."
    )
