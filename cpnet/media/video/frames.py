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
from cpnet.media.video.packets import REMEDY, open_container, video_stream
from cpnet.media.video.player import HOLD, TOLERANCE, Frame, Player
from cpnet.media.video.probe import Video
from cpnet.media.video.track import Track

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


def sample(
    file: IO[bytes],
    video: Video,
    times: Iterable[int],
    max_side: int,
    leeway: int = 0,
    on_decode: Callable[[], None] = lambda: None,
) -> Iterator[Sample]:
    """One sample for each of the rising `times`, except those that fall in a pause of the recording.

    It is a key frame within `leeway` of its time where there is one, and otherwise the very frame on screen.
    """
    leeway *= video.frame_us < SLOW_FRAME
    with ExitStack() as stack:
        opened = partial(_opened, stack, file, video, on_decode)
        key_frames = cache(lambda: KeyFrames(opened()))
        # Where "key frames" only begin a gradual refresh, the picture is whole some seconds later.
        player_with = cache(lambda lead: Player(opened(), lead))

        def on_screen(time: int) -> Frame | None:
            found = ((player, player.frame_at(time + TOLERANCE)) for player in map(player_with, (0, REFRESH)))
            return next((frame for player, frame in found if frame and not player.lacks(frame, time)), None)

        picture = partial(_picture, video=video, max_side=max_side)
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


def _opened(stack: ExitStack, file: IO[bytes], video: Video, on_decode: Callable[[], None]) -> Track:
    head = container = stack.enter_context(open_container(file))
    decoder = video_stream(head).codec_context
    decoder.thread_count = 1
    if video.entry:
        # The head still supplies the decoder, as a stream may describe its coding only once.
        container = stack.enter_context(open_container(file, head.format.name, video.entry.byte))
    return Track(container, decoder, video, on_decode)


def _picture(frame: av.VideoFrame, video: Video, max_side: int) -> Picture:
    shown = video.shown_size(frame.width, frame.height)
    width, height = capped_size(*shown, max_side)
    if frame.colorspace == RESERVED_COLORSPACE:  # Cheap encoders write it, and FFmpeg refuses to convert it.
        frame.colorspace = UNSPECIFIED_COLORSPACE
    pixels = frame.to_ndarray(width=width, height=height, format="rgb24", interpolation="BICUBIC", threads=1)
    quarter_turns = round(frame.rotation / 90)
    upright = np.ascontiguousarray(np.rot90(pixels, quarter_turns), np.uint8)
    return Picture(upright, *(shown[::-1] if quarter_turns % 2 else shown))
