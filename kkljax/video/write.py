"""Pictures into a video file."""

from pathlib import Path

import av
import numpy as np
from jaxtyping import UInt8


def write_video(path: Path, frames: UInt8[np.ndarray, "T height width 3"], fps: int) -> None:
    """Encode RGB frames of even height and width as H.264, as a good camera would."""
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", fps, options={"crf": "18"})
        stream.codec_context.height, stream.codec_context.width = frames.shape[1:3]
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        container.mux(stream.encode())
