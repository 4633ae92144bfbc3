"""A recording's frames at given times, as pictures."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache, partial
from typing import IO

import av
import numpy as np

from cpnet.errors import UnreadableError
from cpnet.media.pictures import Picture, capped_size
from cpnet.media.video import SECOND
from cpnet.media.video.key_frames import KeyFrames
from cpnet.media.video.packets import REMEDY, open_container, timed_packets, video_stream
from cpnet.media.video.player import HOLD, TOLERANCE, Frame, Player
from cpnet.media.video.probe import Video

STALE, REFRESH = 2 * SECOND, 4 * SECOND
# With frames this far apart, a near key frame would save next to nothing.
SLOW_FRAME = SECOND // 2
UNSPECIFIED_COLORSPACE, RESERVED_COLORSPACE = 2, 3


@dataclass(frozen=True)
class Sample:
    """The frame that stands for a time, with any reasons to distrust it."""

    time: int
    picture: Picture | None
    """None where the recording has data that cannot be decoded."""
    flags: tuple[str, ...] = ()


def sample(file: IO[bytes], video: Video, times: Iterable[int], max_side: int, leeway: int = 0) -> Iterator[Sample]:
    """One sample for each of the rising `times`, except those that fall in a pause of the recording.

    It is a key frame within `leeway` of its time where there is one, and otherwise the very frame on screen.
    """
    leeway *= video.frame_us < SLOW_FRAME
    with ExitStack() as stack:
        key_frames = cache(partial(_opened, KeyFrames, stack, file, video))
        # Where "key frames" only begin a gradual refresh, the picture is whole some seconds later.
        players = [cache(partial(_opened, partial(Player, lead=lead), stack, file, video)) for lead in (0, REFRESH)]

        def on_screen(time: int) -> Frame | None:
            found = ((player(), player().frame_at(time + TOLERANCE)) for player in players)
            return next((frame for player, frame in found if frame and not player.lacks(frame, time)), None)

        picture = partial(_picture, pixel_aspect=video.pixel_aspect, max_side=max_side)
        always = ("assumed_frame_rate",) * video.rate_is_assumed
        try:
            for time in times:
                if leeway and (key := key_frames().near(time + TOLERANCE, leeway)):
                    yield Sample(time, picture(key), always)
                elif not (frame := on_screen(time)):
                    yield Sample(time, None)
                elif (age := abs(time - frame.time)) <= max(HOLD, 2 * video.frame_us):
                    doubts = {"damaged": frame.damaged, "stale": age > STALE + video.frame_us}
                    yield Sample(time, picture(frame.data), (*filter(doubts.get, doubts), *always))
        except av.FFmpegError as error:
            raise UnreadableError(f"the video is damaged ({error.strerror}); {REMEDY}") from error


def _opened[T](reader: Callable[..., T], stack: ExitStack, file: IO[bytes], video: Video) -> T:
    head = container = stack.enter_context(open_container(file))
    stream = video_stream(head)
    stream.codec_context.thread_count = 1
    shift, start = video.shift, None
    if video.entries:
        # The head still supplies the decoder, as a stream may describe its coding only once.
        (entry,) = video.entries
        container = stack.enter_context(open_container(file, head.format.name, entry.byte))
        shift, start = entry.shift, entry.time
    return reader(container, stream, video, timed_packets(container, video.frame_us, shift, start))


def _picture(frame: av.VideoFrame, pixel_aspect: float, max_side: int) -> Picture:
    shown = (max(1, round(frame.width * pixel_aspect)), frame.height)
    width, height = capped_size(*shown, max_side)
    if frame.colorspace == RESERVED_COLORSPACE:  # Cheap encoders write it, and FFmpeg refuses to convert it.
        frame.colorspace = UNSPECIFIED_COLORSPACE
    pixels = frame.to_ndarray(width=width, height=height, format="rgb24", interpolation="BICUBIC", threads=1)
    quarter_turns = round(frame.rotation / 90)
    upright = np.ascontiguousarray(np.rot90(pixels, quarter_turns), np.uint8)
    return Picture(upright, *(shown[::-1] if quarter_turns % 2 else shown))
