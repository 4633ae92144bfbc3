"""The key frame near a time. It costs one decode, where the very frame costs all since the key frame before it."""

from collections.abc import Iterator
from contextlib import suppress

import av
from av.container import InputContainer
from av.video.frame import PictureType

from cpnet.media.video import SECOND
from cpnet.media.video.packets import STREAM_FORMATS, Packet, timed_packets
from cpnet.media.video.probe import Video


class KeyFrames:
    """Finds key frames for rising times. Which one it finds depends on the recording and the time alone."""

    def __init__(
        self, container: InputContainer, stream: av.VideoStream, video: Video, packets: Iterator[Packet]
    ) -> None:
        self._container, self._decoder, self._video = container, stream.codec_context, video
        self._decoder.thread_count = 1
        self._keys = _keys(packets)
        self._last: Packet | None = None
        self._next: Packet | None = None

    def near(self, time: int, leeway: int) -> av.VideoFrame | None:
        """Decode the last key frame up to `time`, or else a later one; None unless it is whole and within `leeway`."""
        with suppress(av.FFmpegError):
            for limit in (time, time + leeway):
                if (key := self._last_key(limit)) and abs(key.time - time) <= leeway + SECOND // 100:
                    return self._decoded(key)
        return None

    def _last_key(self, limit: int) -> Packet | None:
        if self._container.format.name not in STREAM_FORMATS:
            self._container.seek(limit - self._video.shift)
            return next(_keys(timed_packets(self._container, self._video.frame_us, self._video.shift)), None)
        while (upcoming := self._next or next(self._keys, None)) and upcoming.time <= limit:
            self._last, self._next = upcoming, None
        self._next = upcoming
        return self._last

    def _decoded(self, key: Packet) -> av.VideoFrame | None:
        self._decoder.flush_buffers()
        for frame in self._decoder.decode(key.data) or self._decoder.decode(None):
            # A "key frame" may only begin a gradual refresh, or hold one field of two.
            is_whole = frame.pict_type == PictureType.I and not frame.interlaced_frame
            return frame if is_whole and not (frame.is_corrupt or key.data.is_corrupt) else None
        return None


def _keys(packets: Iterator[Packet]) -> Iterator[Packet]:
    return (packet for packet in packets if packet.data.is_keyframe and not packet.data.is_discard)
