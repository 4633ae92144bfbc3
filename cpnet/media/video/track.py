"""A recording's video, opened for decoding."""

from collections.abc import Callable, Iterator
from typing import Final

import av
from av.container import InputContainer
from av.packet import PacketSideData

from cpnet.media.video.packets import STREAM_FORMATS, Packet, timed_packets
from cpnet.media.video.probe import Video

NEW_CODING: Final = "new_extradata"


class Track:
    """Its packets from the first that is wanted, or from a time that is sought, and their decoder."""

    def __init__(
        self, container: InputContainer, decoder: av.VideoCodecContext, video: Video, on_decode: Callable[[], None]
    ) -> None:
        self.decoder, self.video, self.format_name = decoder, video, container.format.name
        # A seek in FLV can pass over new coding parameters without a trace.
        self.can_seek = self.format_name not in (*STREAM_FORMATS, "flv")
        self._container, self._on_decode = container, on_decode
        self._coding: PacketSideData | None = None

    def packets(self) -> Iterator[Packet]:
        """Read on from where the container stands."""
        shift, start = (entry.shift, entry.time) if (entry := self.video.entry) else (self.video.shift, None)
        for packet in timed_packets(self._container, self.video.frame_us, shift, start, self.video.rates):
            # MP4 tells of other coding parameters on just one packet, which may never be decoded.
            if packet.data.has_sidedata(NEW_CODING):
                self._coding = packet.data.get_sidedata(NEW_CODING)
            elif self._coding is not None and packet.data.is_keyframe:
                packet.data.set_sidedata(self._coding)
            yield packet

    def packets_at(self, time: int) -> Iterator[Packet]:
        """Read from the key frame that the index gives for a time."""
        self._container.seek(time - self.video.shift)
        return self.packets()

    def decode(self, packet: Packet | None) -> list[av.VideoFrame]:
        """Feed the decoder a packet, or None for the end, and return the frames that it gives up."""
        self._on_decode()
        return self.decoder.decode(packet.data if packet else None)
