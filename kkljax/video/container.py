"""Everything that FFmpeg reads, through PyAV."""

import itertools
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from kkljax.stream import Picture
from kkljax.video.clip import (
    MAX_PIXELS,
    OVER_LIMIT,
    Clip,
    require_rate,
    require_single,
    require_size,
    within,
)

# How far a frame may be stored from where it is shown.
_REORDERED = 16

# With this, a decoder checks each frame's own header before it allocates.
_LIMIT = {"max_pixels": str(MAX_PIXELS)}

_GREYS = bytes(level for grey in range(256) for level in (grey, grey, grey, 255))


def open_container(path: Path, start: float, stop: float, fps: float | None) -> Clip:
    """The frames from `start` to `stop`. A first pass reads their times without decoding."""
    # Opening decodes a few frames unless no decoder is allowed, so the size is checked that way.
    with _open(path, codec_whitelist="none") as container:
        declared = _video_stream(container, path).codec_context
        require_size(str(path), declared.width, declared.height)
    with _open(path) as container:
        stream = _video_stream(container, path)
        sized = stream.codec_context.width > 0
        origin = (container.start_time or 0) / av.time_base
        timed = not container.format.flags & av.format.Flags.no_timestamps.value
        rate = None if timed else require_rate(str(path), fps)
        times, keys, shown, whole = _survey(container, stream, rate)
        if container.format.name == "avi" and times.size:
            origin = times.min()  # AVI has no display times, and FFmpeg's guesses may run late
        # Where a codec reorders frames and their stamps do not, they are in the order stored.
        counted = not timed or (stream.codec_context.has_b_frames and all(np.diff(times) >= 0))
    times = times if rate else times - origin
    # Frames are stored out of order, so the last few before a cut may have gaps among them.
    if not whole and stop > (cut := min(np.sort(times)[-_REORDERED:], default=0.0)):
        raise ValueError(
            f"{path} is cut off or damaged after {cut:.3f} s. Copy it again, or read the part "
            "before that by giving an earlier time as stop."
        )
    wanted = np.flatnonzero(within(times, start, stop))
    # Decoding begins a key frame early, since with intra refresh one is not yet a whole picture.
    first = 0 if counted else min(np.flatnonzero(keys & (times <= start))[-2:], default=0)
    last = wanted[-1] + _REORDERED * counted if wanted.size else -1

    def frames() -> Generator[tuple[float, Picture]]:
        converter, clock, time = VideoReformatter(), iter(times[shown]), 0.0
        try:
            for frame in _decode(path, int(first), int(last)):
                if counted or frame.pts is None:
                    time = next(clock, time)
                else:
                    time = float(frame.pts * frame.time_base) - origin
                if within(time, start, stop):
                    if frame.is_corrupt:
                        raise av.InvalidDataError(0, "a frame is incomplete")
                    yield time, _picture(frame, converter)
        except av.FFmpegError as error:
            if not sized:
                raise _unsized(path) from error
            raise ValueError(
                f"{path} is cut off or damaged near {time:.3f} s: {error.strerror}. Copy it "
                "again, or avoid that part with start or stop."
            ) from error

    skipped = np.count_nonzero(within(times[shown], -np.inf, start))
    return Clip(int(skipped), int(shown[wanted].sum()), times.max(initial=0), frames)


def read_still(path: Path) -> Picture:
    """The upright picture of a file that holds one."""
    with _open(path, "a picture") as container:
        stream = _video_stream(container, path)
        if not stream.codec_context.width:
            raise _unsized(path)
        # Unless told to fail, the JPEG decoder paints over what is missing.
        stream.codec_context.options = _LIMIT | {"err_detect": "explode"}
        try:
            frames = list(itertools.islice(container.decode(stream), 2))
        except av.FFmpegError:
            frames = []
    if not frames:
        raise ValueError(f"{path} is cut off or damaged. Copy or export it again.")
    require_single(str(path), len(frames))
    return _picture(frames[0], VideoReformatter())


def _open(path: Path, kind: str = "a video", **options: str) -> Any:
    # The whitelist keeps a playlist from reaching the network, and a % in a name is no pattern.
    options |= _LIMIT | {"protocol_whitelist": "file", "pattern_type": "none"}
    try:
        return av.open(path, options=options)
    except av.FFmpegError as error:
        raise ValueError(
            f"{path} is not {kind}, or it is cut off: {error.strerror}. "
            "Check that it opens in a viewer, and copy it again if not."
        ) from error


def _unsized(path: Path) -> ValueError:
    """FFmpeg reports no size for a frame that it refuses, whatever the reason."""
    return ValueError(
        f"{path} cannot be read: it is cut off or damaged, or its size is {OVER_LIMIT}. "
        "Copy it again; if it is that large, export it cropped or scaled down."
    )


def _video_stream(container: Any, path: Path) -> Any:
    stream = container.streams.best("video")
    # FFmpeg would draw a text file as a terminal shows it.
    if stream is None or stream.codec_context is None or container.format.name == "tty":
        raise ValueError(f"{path} is not a video: it holds no pictures. Pass a video file.")
    return stream


def _packets(container: Any, *streams: Any) -> Iterator[Any]:
    """The packets that hold data. An empty one would end a decoder's stream."""
    return (packet for packet in container.demux(*streams) if packet.size)


def _survey(
    container: Any, stream: Any, rate: float | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray, bool]:
    """Each packet's time, whether it is a key frame and is shown; and whether none is missing."""
    rows: list[tuple[float, bool, bool]] = []
    end, broken = 0.0, False
    try:
        for packet in _packets(container):
            stamp = packet.dts if packet.pts is None else packet.pts
            time = float((stamp or 0) * packet.time_base)
            end = max(end, time + float((packet.duration or 0) * packet.time_base))
            if packet.stream.index == stream.index:
                time = len(rows) / rate if rate else time
                rows.append((time, packet.is_keyframe, not packet.is_discard))
                broken = packet.is_corrupt
    except av.FFmpegError:
        broken = True
    times, keys, shown = np.array(rows).reshape(-1, 3).T
    # Headers are often off by a few frames, and the last frame may be shown for long.
    slack = 3 * np.diff(np.sort(times)).max(initial=0)
    declared = (container.duration or 0) / av.time_base
    if container.format.name == "avi":  # FFmpeg shortens its duration to suit a cut
        declared = float(stream.frames * stream.time_base)
    short = not rate and len(times) > 1 and declared - end > slack + min(0.05, declared / 20)
    return times, keys.astype(bool), shown.astype(bool), not (broken or short)


def _decode(path: Path, first: int, last: int) -> Iterator[av.VideoFrame]:
    """The frames of the packets `first` to `last`, in the order they are shown."""
    with _open(path) as container:
        stream = _video_stream(container, path)
        stream.codec_context.options = dict(_LIMIT)
        stream.codec_context.thread_type = "AUTO"
        for index, packet in enumerate(_packets(container, stream)):
            if index > last:
                break
            if index >= first:
                yield from stream.decode(packet)
        for frame in stream.decode(None):
            frame.time_base = stream.time_base
            yield frame


def _pixels(frame: av.VideoFrame, converter: VideoReformatter) -> np.ndarray:
    """RGB or grey at the frame's own depth."""
    # BMP and uncompressed AVI store grey as indices into a palette of all its levels.
    if frame.format.has_palette and bytes(frame.planes[1]) == _GREYS:
        return frame.to_ndarray()[0]
    components = frame.format.components
    bits = min(max(component.bits for component in components), 16)
    if len(components) <= 2 and not frame.format.has_palette:
        layout = "gray" if bits <= 8 else f"gray{bits}le"
    else:
        layout = "rgb24" if bits <= 8 else f"gbrp{bits}le"
    return converter.reformat(frame, format=layout).to_ndarray()


def _picture(frame: av.VideoFrame, converter: VideoReformatter) -> Picture:
    """The frame's pixels, turned upright."""
    values = np.atleast_3d(_pixels(frame, converter))
    stored = frame.side_data.get("DISPLAYMATRIX")
    if stored is None:
        return values
    # The matrix shows the stored pixel (x, y) at (a x + c y, b x + d y): a turn or a mirror.
    a, b, _, c, d = np.frombuffer(bytes(stored), np.int32)[:5].tolist()
    if abs(b) > abs(a):
        values, a, d = values.swapaxes(0, 1), c, b
    return values[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1]
