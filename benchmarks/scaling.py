"""Ten times the work, and a video far larger than memory."""

import functools
import tempfile
from pathlib import Path

import av
import numpy as np

import kkljax as kk
from benchmarks import machine
from benchmarks.command import UNCACHED, measure
from benchmarks.report import steady, table
from benchmarks.video_speed import DT, film, frames_of


def run():
    header = ["", "from", "ms", "ratio at ten times", "and at ten times that"]
    table("Ten times the work", header, machine.isolated(tenfold))
    header = ["minutes", "frames, GB", "s", "peak GiB"]
    table("The command on 720p at 30 frames a second", header, map(long_video, (1, 10)))


def fit(n_frames=453, pixels=36):
    y = kk.Signal(frames_of(n_frames, pixels, 640), DT)
    return lambda: kk.fit_observer(y, 16)(y)


def sweep(n_frames=453, n_poles=1200, count=48):
    y, rng = kk.Signal(frames_of(n_frames, 10, 10), DT), np.random.default_rng(0)
    B, poles = np.float32(rng.normal(size=(n_poles, 300))), -rng.uniform(1, 50, (count, n_poles))
    return functools.partial(kk.sweep, lambda p: kk.pca_reduce(kk.lift(y, p, B), 3).scores, poles)


def tenfold():
    rows = []
    for name, job, size, amount in [
        ("Fit and states: frames", fit, "n_frames", 453),
        ("Fit and states: rows of 640 pixels", fit, "pixels", 36),
        ("Sweep: frames", sweep, "n_frames", 453),
        ("Sweep: poles", sweep, "n_poles", 1200),
        ("Sweep: draws", sweep, "count", 96),
    ]:
        ms = [1e3 * steady(job(**{size: amount * factor})) for factor in (1, 10, 100)]
        rows.append((name, amount, ms[0], ms[1] / ms[0], ms[2] / ms[1]))
    return rows


def long_video(minutes):
    with tempfile.TemporaryDirectory() as folder:
        with av.open(path := Path(folder, "long.mp4"), "w") as container:
            stream = container.add_stream("libx264", 30, options={"preset": "ultrafast"})
            stream.codec_context.height, stream.codec_context.width = 720, 1280
            # One swing, filmed again and again.
            swing = [av.VideoFrame.from_ndarray(x, "rgb24") for x in film(50, 720, 1280)]
            swing = [frame.reformat(format="yuv420p") for frame in swing]
            for index in range(1800 * minutes):
                swing[index % 50].pts = index
                container.mux(stream.encode(swing[index % 50]))
            container.mux(stream.encode())
        seconds, peak = measure(["-m", "kkljax", "observe", path, "--out", folder], UNCACHED)
    return minutes, 1800 * minutes * 720 * 1280 * 3 / 1e9, seconds, peak
