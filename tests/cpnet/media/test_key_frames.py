import io
import random
from datetime import timedelta
from functools import partial

import av
import numpy as np
import pytest
from av.packet import PacketSideData, packet_sidedata_type_from_literal
from hypothesis import given
from hypothesis import strategies as st

from cpnet.media.video import SECOND, Known, leeway_for
from cpnet.media.video.frames import sample
from cpnet.media.video.probe import probe
from tests.support.footage import WRITERS, frame_number, numbered_frame, scene, write_video

FPS = 5


class Metered(io.BytesIO):
    bytes_read = 0

    def read(self, size=-1):
        self.bytes_read += len(content := super().read(size))
        return content


def samples(content, seconds, leeway_s):
    times, file = [round(second * SECOND) for second in seconds], io.BytesIO(content)
    return list(sample(file, probe(file, Known()).from_time(times[0]), times, 2048, leeway_s * SECOND))


def numbers(content, seconds, leeway_s):
    return [frame_number(found.picture.pixels) for found in samples(content, seconds, leeway_s)]


def key_numbers(content):
    with av.open(io.BytesIO(content)) as container:
        return {frame_number(f.to_ndarray(format="rgb24")) for f in container.decode(video=0) if f.key_frame}


@pytest.mark.parametrize("name", WRITERS)
def test_a_sample_is_a_near_key_frame_or_else_the_very_frame_whatever_came_before(tmp_path, name):
    WRITERS[name](tmp_path / name, 70, FPS)
    content = (tmp_path / name).read_bytes()
    keys, seconds = key_numbers(content), [0, 9.4, 19.5, 30, 41.3, 50.6, 69.9]
    for leeway_s in (1, 2):
        found = numbers(content, seconds, leeway_s)
        assert found == [numbers(content, [second], leeway_s)[0] for second in seconds]
        for second, number in zip(seconds, found, strict=True):
            near = {key for key in keys if abs(key / FPS - second) <= leeway_s}
            # Where stamps give only the decoding order, a key frame may seem some frames further than it is.
            is_sure = any(abs(key / FPS - second) <= leeway_s - 3 / FPS for key in keys)
            assert number in near or (not is_sure and number == int(second * FPS + 1e-6)), second


@pytest.mark.parametrize("format", ["mp4", "mpegts"])
@pytest.mark.parametrize("leeway_s", [0, 1])
def test_a_gradual_refresh_gives_the_very_frame(format, leeway_s):
    options = {"bf": "0", "x264-params": "keyint=9:scenecut=0:intra-refresh=1"}
    content, seconds = write_video(io.BytesIO(), 50, FPS, format=format, options=options).getvalue(), [10, 20, 31, 45]
    assert numbers(content, seconds, leeway_s) == [FPS * second for second in seconds]
    assert numbers(content, seconds[-1:], leeway_s) == [FPS * seconds[-1]]


@pytest.fixture(scope="module", params=["mp4", "mpegts"])
def recording(request):
    return write_video(io.BytesIO(), 60, FPS, format=request.param).getvalue()


@given(st.lists(st.floats(0, 59.7), min_size=1, max_size=4, unique=True).map(sorted), st.integers(0, 2))
def test_no_sample_is_further_from_its_time_than_allowed(recording, seconds, leeway_s):
    for second, number in zip(seconds, numbers(recording, seconds, leeway_s), strict=True):
        assert abs(number / FPS - second) <= max(leeway_s, 1 / FPS) + 0.011


@given(st.timedeltas(timedelta(milliseconds=10), timedelta(days=1)))
def test_the_leeway_is_a_tenth_of_the_interval_and_two_seconds_at_most(every):
    assert leeway_for(every) / SECOND <= min(2, every.total_seconds() / 10)


def test_a_gradual_refresh_is_no_key_frame():
    options = {"bf": "0", "x264-params": "intra-refresh=1:scenecut=0"}
    content = write_video(io.BytesIO(), 20, FPS, format="mp4", options=options).getvalue()
    assert numbers(content, [6.8, 9.8], 2) == numbers(content, [6.8, 9.8], 0)


@pytest.mark.parametrize("codec", ["libx264", "libx265"])
@pytest.mark.parametrize("container_name", ["mp4", "matroska", "mpegts"])
@pytest.mark.parametrize("fill", [bytes, random.Random(0).randbytes], ids=["zeros", "garbage"])
def test_a_key_frame_that_breaks_off_is_not_passed_off_as_whole(codec, container_name, fill):
    options = {"g": "10", "bf": "0", "qp": "1"}
    written = write_video(io.BytesIO(), 20, FPS, codec=codec, format=container_name, draw=scene(0), options=options)
    content = bytearray(written.getvalue())
    with av.open(io.BytesIO(content)) as container:
        keys = [packet for packet in container.demux() if packet.is_keyframe]
    start, end = keys[5].pos + keys[5].size // 2, keys[8].pos - 100
    content[start:end] = fill(end - start)
    assert [bool(found.picture and not found.flags) for found in samples(bytes(content), [11.5], 2)] == [False]
    if fill is bytes and container_name == "mp4":
        assert not any(found.picture and not found.flags for found in samples(bytes(content), [10.5], 0))


@pytest.mark.parametrize("leeway_s", [0, 2])
def test_a_datagram_that_is_lost_within_a_key_frame_spoils_all_that_leans_on_it(leeway_s):
    view = np.random.default_rng(0).integers(0, 255, (120, 160, 3), np.uint8)
    options = {"x265-params": "log-level=none:pools=none:bframes=0:keyint=25:scenecut=0:open-gop=0"}
    content = write_video(
        io.BytesIO(), 20, FPS, codec="libx265", format="mpegts", draw=lambda _: view, options=options
    ).getvalue()
    with av.open(io.BytesIO(content)) as container:
        lost = [packet.pos for packet in container.demux() if packet.is_keyframe][2] + 20 * 188
    found = samples(content[:lost] + content[lost + 7 * 188 :], [5, 10, 12.6, 15], leeway_s)
    assert [own.flags for own in found] == [(), ("damaged",), ("damaged",), ()]


@pytest.mark.parametrize("leeway_s", [0, 1])
@pytest.mark.parametrize("container_name", ["mp4", "flv"])
def test_a_video_whose_coding_changes_is_decoded_on_both_sides(container_name, leeway_s):
    draws = (numbered_frame, lambda number: numbered_frame(150 + number).repeat(2, 0).repeat(2, 1))
    with av.open(joined := io.BytesIO(), "w", container_name) as copy:
        for part, draw in enumerate(draws):
            written = write_video(io.BytesIO(), 30 + 30 * part, FPS, format="mp4", options={"bf": "0"}, draw=draw)
            with av.open(io.BytesIO(written.getvalue())) as source:
                own = source.streams.video[0]
                stream = copy.streams.video[0] if part else copy.add_stream_from_template(own)
                packets = [packet for packet in source.demux() if packet.size]
                coding = PacketSideData(
                    packet_sidedata_type_from_literal("new_extradata"), len(own.codec_context.extradata)
                )
                coding.update(own.codec_context.extradata)
                if part:
                    packets[0].set_sidedata(coding)
                for packet in packets:
                    packet.pts = packet.dts = packet.pts + int(30 * part / packet.time_base)
                    packet.stream = stream
                copy.mux(packets)
    for seconds in ([5, 15, 25, 35, 45, 85], [65]):
        found = samples(joined.getvalue(), seconds, leeway_s)
        assert [frame_number(own.picture.pixels) / FPS for own in found] == pytest.approx(seconds, abs=leeway_s)


def test_with_an_index_little_of_the_file_is_read():
    frames = list(map(scene(0), range(10)))
    noisy = partial(write_video, options={"qp": "1", "g": "10", "bf": "0"}, draw=lambda number: frames[number % 10])
    file = Metered(noisy(io.BytesIO(), 600, FPS, format="mp4").getvalue())
    found = list(sample(file, probe(file, Known()), range(SECOND, 600 * SECOND, 60 * SECOND), 2048, 2 * SECOND))
    assert len(found) == 10
    assert file.bytes_read < len(file.getvalue()) / 10
