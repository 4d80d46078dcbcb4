"""Signals, files and measures that several tests share."""

import contextlib
from fractions import Fraction

import av
import jax
import numpy as np


def relative_error(value, truth):
    return np.linalg.norm(np.asarray(value, float) - truth) / np.linalg.norm(truth)


def encode(path, frames, codec="ffv1", pix_fmt="bgr0", *, source="rgb24", **settings):
    """Write a video at 25 frames a second, or at `stamps` in milliseconds."""
    stamps, turn = settings.get("stamps"), settings.get("turn")
    with av.open(path, "w", container_options=settings.get("container", {})) as container:
        stream = container.add_stream(codec, 25, options=settings.get("options", {}))
        context = stream.codec_context
        context.height, context.width = frames.shape[1:3]
        context.pix_fmt = pix_fmt
        if turn:
            stream.set_display_rotation(*turn)
        if stamps is not None:
            context.time_base = Fraction(1, 1000)
        for index, picture in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(picture, source)
            frame.pts = index
            for packet in stream.encode(frame):
                if stamps is not None:
                    packet.pts = packet.dts = stamps[index]
                container.mux(packet)
        container.mux(stream.encode())
    return path


def swinging_spot(n_frames=200, size=(24, 32), noise=2.0, seed=0):
    """RGB frames of a spot that swings once in 25 frames, and its position and velocity."""
    rng = np.random.default_rng(seed)
    phase = 2 * np.pi * np.arange(n_frames) / 25
    rows, columns = np.indices(size)
    x = size[1] * (0.5 + 0.2 * np.sin(phase))[:, None, None]
    spot = np.exp(-((columns - x) ** 2 + (rows - size[0] / 2) ** 2) / (size[1] / 6) ** 2)
    frames = 80 + spot[..., None] * [120, 40, -50] + noise * rng.normal(size=(n_frames, *size, 3))
    return frames.round().astype(np.uint8), np.stack([np.sin(phase), np.cos(phase)], axis=1)


def held_out_r2(states, truth, first, share=0.7):
    """R squared of each true state on the end of a record, by a readout fitted on its start."""
    design, split = np.c_[np.asarray(states, float), np.ones(len(truth))], int(share * len(truth))
    readout = np.linalg.lstsq(design[first:split], truth[first:split])[0]
    error = design[split:] @ readout - truth[split:]
    return 1 - np.mean(error**2, axis=0) / truth[split:].var(axis=0)


@contextlib.contextmanager
def compilations():
    """A list that gains an entry whenever JAX compiles."""
    seen = []

    def listen(event, *_, **__):
        seen.extend([event] * event.endswith("backend_compile_duration"))

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        jax.jit(lambda x: x)(0)
        assert seen.pop()
        yield seen
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
