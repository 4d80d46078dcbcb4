"""The usual way without kkljax: decode a video, then run randomized PCA on its raw frames.

Usage: script_pca.py VIDEO [COMPONENTS]. Without COMPONENTS it only decodes to RGB.
"""

import sys

import av
import numpy as np
from av.video.reformatter import VideoReformatter

with av.open(sys.argv[1]) as container:
    stream, converter = container.streams.video[0], VideoReformatter()
    stream.codec_context.thread_type = "AUTO"
    pictures = (
        converter.reformat(f, format="rgb24").to_ndarray() for f in container.decode(stream)
    )
    if len(sys.argv) == 2:
        sys.exit(0 if sum(1 for _ in pictures) else 1)
    # Straight into float32, so that scikit-learn neither copies nor widens the frames.
    size = 3 * stream.codec_context.width * stream.codec_context.height
    frames = np.empty((stream.frames, size), np.float32)
    for row, picture in zip(frames, pictures, strict=True):
        row[:] = picture.ravel()

from sklearn.decomposition import PCA

PCA(int(sys.argv[2]), svd_solver="randomized", copy=False, random_state=0).fit_transform(frames)
