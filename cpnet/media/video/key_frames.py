"""The key frame near a time. It costs one decode, where the very frame costs all since the key frame before it."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, pairwise
from typing import NamedTuple

import av
from av.video.frame import PictureType

from cpnet.media.video import SECOND
from cpnet.media.video.packets import Packet, is_wiped
from cpnet.media.video.player import REORDER_FRAMES
from cpnet.media.video.track import Track


class Key(NamedTuple):
    """A key frame's packet, and the next one."""

    packet: Packet
    following: Packet | None


class KeyFrames:
    """Finds key frames for rising times. Which one it finds depends on the recording and the time alone."""

    def __init__(self, track: Track) -> None:
        self._track, self._keys = track, _keys(track.packets())
        self._last: Key | None = None
        self._next: Key | None = None

    def near(self, time: int, leeway: int) -> av.VideoFrame | None:
        """Decode the last key frame up to `time`, or else a later one; None unless it is whole and within `leeway`."""
        with suppress(av.FFmpegError):
            for limit in (time, time + leeway):
                if (key := self._last_key(limit)) and abs(key.packet.time - time) <= leeway + SECOND // 100:
                    return self._decoded(key)
        return None

    def _last_key(self, limit: int) -> Key | None:
        if self._track.can_seek:
            return next(_keys(self._track.packets_at(limit)), None)
        while (upcoming := self._next or next(self._keys, None)) and upcoming.packet.time <= limit:
            self._last, self._next = upcoming, None
        self._next = upcoming
        return self._last

    def _decoded(self, key: Key) -> av.VideoFrame | None:
        # H.265's decoder does not notice that a frame breaks off. Such damage shows in what follows it.
        (packet, following), decoder = key, self._track.decoder
        if not following or following.time - packet.time > SECOND + REORDER_FRAMES * self._track.video.frame_us:
            return None
        if any(own.lost_data or is_wiped(own, decoder) for own in (packet, following)):
            return None
        decoder.flush_buffers()
        fed = [packet, None] if following.data.is_keyframe else [packet, following, None]
        frames = [frame for own in fed for frame in self._track.decode(own)]
        # A "key frame" may only begin a gradual refresh, or hold one field of two.
        whole = [frame for frame in frames if frame.pict_type == PictureType.I and not frame.interlaced_frame]
        return whole[0] if whole and not any(frame.is_corrupt for frame in frames) else None


def _keys(packets: Iterator[Packet]) -> Iterator[Key]:
    for packet, following in pairwise(chain(packets, [None])):
        if packet and packet.data.is_keyframe and not packet.data.is_discard:
            yield Key(packet, following)
