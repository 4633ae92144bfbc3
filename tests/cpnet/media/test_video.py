import io
import struct
from datetime import UTC, datetime, timedelta
from fractions import Fraction

import av
import numpy as np
import pytest

from cpnet.errors import UnreadableError
from cpnet.media.quality import frame_flags, frame_hash
from cpnet.media.video import SECOND, Known
from cpnet.media.video.frames import sample
from cpnet.media.video.probe import probe
from cpnet.media.video.sd_card import playable
from tests.support.data import real_data
from tests.support.footage import WRITERS, frame_number, numbered_frame, write_dav, write_video


def probed(path, known=Known()):  # noqa: B008
    with open(path, "rb") as file:
        return probe(file, known)


def samples(path, seconds):
    times = [round(second * SECOND) for second in seconds]
    with open(path, "rb") as file:
        return list(sample(file, probe(file, Known()).from_time(times[0]), times, 2048))


def numbers(path, seconds):
    return [frame_number(found.picture.pixels) for found in samples(path, seconds)]


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_frame_on_screen_from_any_starting_point(tmp_path, name):
    path = WRITERS[name](tmp_path / name, 70, 5)
    video = probed(path)
    assert video.duration == pytest.approx(70 * SECOND, abs=1000)
    assert (video.damage, video.rate_is_assumed) == (None, False)
    for seconds in (np.arange(0, 70, 0.2), [0, 10, 20, 30, 69.9], [45.1, 47.8, 48, 66], [2.9, 65.8]):
        assert numbers(path, seconds) == [int(second * 5 + 1e-6) for second in seconds]
        assert not any(found.flags for found in samples(path, seconds))


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts"])
def test_variable_rate_is_sampled_by_time_and_a_pause_yields_nothing(tmp_path, name):
    times = [0, 0.1, 0.2, 3, 3.05, 4.5, *np.arange(5, 25, 0.2), *np.arange(100, 110, 0.2)]
    path = write_video(tmp_path / name, times=times)
    found = samples(path, [0, 1, 3, 4, 5, 50, 70, 100, 105])
    expected = {0: 0, 1: 2, 3: 3, 4: 4, 5: 6, 100: 106, 105: 131}
    assert {s.time // SECOND: frame_number(s.picture.pixels) for s in found} == expected


def test_shuffled_timestamps_are_put_back_in_order(tmp_path):
    raw = write_video(tmp_path / "a.h264", 20)
    with av.open(raw) as source, av.open(str(tmp_path / "a.mkv"), "w") as copy:
        stream = copy.add_stream_from_template(source.streams.video[0])
        for number, packet in enumerate(packet for packet in source.demux() if packet.size):
            packet.stream, packet.time_base, packet.pts, packet.dts = stream, Fraction(1, 5), number, number
            packet.duration = 1
            copy.mux(packet)
    assert numbers(tmp_path / "a.mkv", np.arange(0, 20, 0.2)) == list(range(100))


@pytest.mark.parametrize("starts_s", [(0, 0), (3600, 1), (5 * 3600, 1), (20 * 3600, 1), (1, 31)])
def test_joined_recordings_play_on_whatever_their_clocks_say(tmp_path, starts_s):
    parts = [
        write_video(
            io.BytesIO(), 30, format="mpegts", start_s=start_s, draw=lambda n, first=first: numbered_frame(first + n)
        )
        for first, start_s in zip((0, 150), starts_s, strict=True)
    ]
    (tmp_path / "a.ts").write_bytes(b"".join(part.getvalue() for part in parts))
    assert probed(tmp_path / "a.ts").duration == 60 * SECOND
    assert numbers(tmp_path / "a.ts", [10, 29, 31, 59]) == [50, 145, 155, 295]
    assert numbers(tmp_path / "a.ts", [55]) == [275]
    assert not any(found.flags for found in samples(tmp_path / "a.ts", [31, 32]))


@pytest.mark.parametrize("widths", [(960, 1920), (1920, 960)])
def test_each_frame_is_widened_by_its_own_size(tmp_path, widths):
    frames = (np.full((1080, width, 3), 99, np.uint8) for width in widths)
    parts = [
        write_video(
            io.BytesIO(), 3, 1, format="mpegts", options={"bf": "0"}, draw=lambda _, own=own: own, start_s=3 * n
        )
        for n, own in enumerate(frames)
    ]
    (tmp_path / "a.ts").write_bytes(b"".join(part.getvalue() for part in parts))
    assert [found.picture.pixels.shape for found in samples(tmp_path / "a.ts", [0, 4])] == [(1080, 1920, 3)] * 2


def test_a_long_way_from_a_key_frame_shows_signs_of_life():
    file, beats = write_video(io.BytesIO(), 20, format="mp4", options={"g": "500", "bf": "0"}), []
    next(sample(file, probe(file, Known()), [19 * SECOND], 2048, on_decode=lambda: beats.append(1)))
    assert len(beats) > 90


@pytest.mark.parametrize("hours", [1, -1])
def test_a_dahua_recording_runs_on_through_a_clock_change(tmp_path, hours):
    start = datetime(2025, 3, 30, 1, 59, 50)
    path = write_dav(tmp_path / "a.dav", 20, clock=lambda s: start + timedelta(seconds=s, hours=hours * (s >= 10)))
    assert (probed(path).duration, probed(path).started) == (20 * SECOND, start)
    assert numbers(path, [5, 15]) == [25, 75]


@pytest.mark.parametrize("stated_frames", [10, 100_000])
def test_a_wrong_frame_total_in_the_header_is_ignored(tmp_path, stated_frames):
    write_video(tmp_path / "a.avi", 40)
    content = bytearray((tmp_path / "a.avi").read_bytes())
    for place in (content.index(b"avih") + 24, content.index(b"strh") + 40):
        content[place : place + 4] = stated_frames.to_bytes(4, "little")
    (tmp_path / "a.avi").write_bytes(content)
    assert (probed(tmp_path / "a.avi").duration, probed(tmp_path / "a.avi").damage) == (40 * SECOND, None)
    assert numbers(tmp_path / "a.avi", [0, 39]) == [0, 195]


@pytest.mark.parametrize("degrees", [90, 180, -90])
def test_rotation_is_applied(tmp_path, degrees):
    def lying_down(number):
        return np.ascontiguousarray(np.rot90(numbered_frame(number), -degrees // 90))

    path = write_video(tmp_path / "a.mp4", draw=lying_down, prepare=lambda stream: stream.set_display_rotation(degrees))
    (found,) = samples(path, [7])
    assert (found.picture.width, found.picture.height, frame_number(found.picture.pixels)) == (96, 64, 35)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts", "a.h264"])
def test_wide_pixels_are_made_square(tmp_path, name):
    path = write_video(tmp_path / name, prepare=lambda s: setattr(s.codec_context, "sample_aspect_ratio", Fraction(2)))
    (found,) = samples(path, [1])
    assert (found.picture.width, found.picture.pixels.shape) == (192, (64, 192, 3))


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts", "a.avi", "a.dav"])
def test_a_truncated_video_gives_what_it_has_and_says_so(tmp_path, name):
    faststart = {"container_options": {"movflags": "faststart"}} if name == "a.mp4" else {}
    WRITERS[name](tmp_path / name, 120, **faststart)
    content = (tmp_path / name).read_bytes()
    (tmp_path / name).write_bytes(content[: len(content) // 2 + 7])
    video = probed(tmp_path / name)
    assert "cut short" in video.damage
    assert 25 * SECOND < video.duration < 70 * SECOND
    assert numbers(tmp_path / name, [0, 10, 24]) == [0, 50, 120]


def test_frames_decoded_from_damaged_data_are_marked(tmp_path):
    rng = np.random.default_rng(0)
    write_video(tmp_path / "a.ts", 30, draw=lambda _: rng.integers(0, 255, (64, 96, 3), np.uint8))
    content = (tmp_path / "a.ts").read_bytes()
    middle = len(content) // 188 * 16 // 30 * 188
    (tmp_path / "a.ts").write_bytes(content[:middle] + content[middle + 188 * 5 :])
    assert [found.flags for found in samples(tmp_path / "a.ts", [5, 17.5, 28])] == [(), ("damaged",), ()]


def test_the_start_time_comes_from_the_container(tmp_path):
    path = write_video(tmp_path / "a.mp4", created="2025-01-10T08:00:05Z")
    assert probed(path).started == datetime(2025, 1, 10, 8, 0, 5, tzinfo=UTC)
    assert probed(write_video(tmp_path / "b.mp4")).started is None


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_metadata_that_is_not_utf8_does_no_harm(tmp_path, name):
    def name_the_camera(stream):
        stream.container.metadata["title"] = stream.metadata["handler_name"] = "camera name"

    write_video(path := tmp_path / name, created="2025-01-10T08:00:05Z", prepare=name_the_camera)
    assert b"camera name" in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(b"camera name", "Tür 大门 1".encode("gbk")))
    video = probed(path)
    assert (video.started, video.duration) == (datetime(2025, 1, 10, 8, 0, 5, tzinfo=UTC), 12 * SECOND)


def test_a_raw_stream_without_a_frame_rate_says_that_one_was_assumed(tmp_path):
    untimed = {"x265-params": "log-level=none:pools=none:vui-timing-info=0"}
    assert probed(write_video(tmp_path / "a.hevc", codec="libx265", options=untimed)).rate_is_assumed


def test_unreadable_videos_name_a_remedy(tmp_path):
    write_video(tmp_path / "good.avi")
    write_video(tmp_path / "good.mp4")
    cases = {
        "empty": b"",
        "text": b"hello\n" * 100,
        "playlist": f"ffconcat version 1.0\nfile {tmp_path / 'good.mp4'}\n".encode(),
        "no index": (tmp_path / "good.mp4").read_bytes()[:1500],
        "unknown codec": (tmp_path / "good.avi").read_bytes().replace(b"H264", b"QQQQ"),
    }
    for content in cases.values():
        with pytest.raises(UnreadableError, match="export it again"):
            probe(io.BytesIO(content), Known())


@pytest.mark.parametrize("name", ["one-by-one-person-detection.mp4", "vtest_480x360.avi"])
def test_real_clips_match_a_plain_decode_and_are_neither_frozen_nor_blank(name):
    path = real_data("video", name)
    with av.open(str(path)) as container:
        plain = [f.to_ndarray(format="rgb24") for n, f in enumerate(container.decode(video=0)) if n % 100 == 0]
    found = [s.picture.pixels for s in samples(path, range(0, 10 * len(plain), 10))]
    assert len({frame_hash(pixels) for pixels in found}) == len(plain)
    for pixels, expected in zip(found, plain, strict=True):
        assert np.abs(pixels.astype(int) - expected).mean() < 0.5
        assert frame_flags(pixels) == ()


def test_a_reserved_colour_space_is_read_as_unspecified(tmp_path):
    path = write_video(tmp_path / "a.mp4", prepare=lambda stream: setattr(stream.codec_context, "colorspace", 3))
    assert numbers(path, [3]) == [15]


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi", "a.ts", "a.mpg", "a.dav"])
@pytest.mark.parametrize("until", [0.45, 0.6])
@pytest.mark.parametrize("every", [1, 20])
def test_a_hole_in_the_file_fails_its_slots_and_shifts_no_other(tmp_path, name, until, every):
    def busy_frame(number):
        pixels = numbered_frame(number)
        pixels[32:] = np.random.default_rng(number).integers(0, 255, pixels[32:].shape)
        return pixels

    # MPEG-PS stamps one frame per 2 KB packet, so it needs frames as large as real ones.
    large = {"draw": busy_frame, "options": {"qmax": "2", "qmin": "1"}} if name == "a.mpg" else {}
    WRITERS[name](tmp_path / name, 200, **large)
    content = bytearray((tmp_path / name).read_bytes())
    start, end = int(len(content) * 0.3), int(len(content) * until)
    content[start:end] = bytes(end - start)
    (tmp_path / name).write_bytes(content)
    found = samples(tmp_path / name, range(0, 200, every))
    assert [s.time // SECOND for s in found] == list(range(0, 200, every))
    assert any(s.picture is None for s in found)
    trusted = [s for s in found if s.picture and not s.flags]
    assert len(trusted) > 0.4 * len(found)
    assert all(abs(frame_number(s.picture.pixels) - 5 * s.time / SECOND) <= 10 for s in trusted)


def test_a_last_frame_that_claims_hours_adds_no_time(tmp_path):
    with av.open(write_video(tmp_path / "a.mp4", 10, options={"bf": "0"})) as source:
        with av.open(path := str(tmp_path / "long.mp4"), "w") as target:
            stream = target.add_stream_from_template(source.streams.video[0])
            *packets, _flush = source.demux()
            packets[-1].duration = round(25 * 3600 / packets[-1].time_base)
            for packet in packets:
                packet.stream = stream
                target.mux(packet)
        assert av.open(path).duration > 24 * 3600 * SECOND
    assert probed(path).duration == 10 * SECOND


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts"])
def test_a_recording_of_motion_only_holds_no_frame_through_its_pause(tmp_path, name):
    times = [start + n / 5 for start in (0, 3600) for n in range(20)]
    path = write_video(tmp_path / name, times=times, options={"bf": "0"})
    assert [found.time // SECOND for found in samples(path, range(0, 3604, 10))] == [0, 10, 3600]


def test_a_raw_streams_implausible_rate_gives_way_to_what_else_is_known(tmp_path):
    path = write_video(tmp_path / "a.h264", times=[n / 5 for n in range(150)])
    assert probed(path).rate_is_assumed
    for known in (Known(frame_rate=5), Known(length=timedelta(seconds=30))):
        assert (probed(path, known).duration, probed(path, known).rate_is_assumed) == (30 * SECOND, False)
    assert probed(write_video(tmp_path / "b.h264", 10), Known(length=timedelta(seconds=60))).duration == 10 * SECOND


@pytest.mark.parametrize(("codec", "name"), [("libx264", "h264"), ("libx265", "hevc")])
def test_a_raw_stream_follows_a_change_of_its_frame_rate(tmp_path, codec, name):
    parts = [
        write_video(io.BytesIO(), 30, fps, codec=codec, format=name, draw=lambda n, n0=first: numbered_frame(n0 + n))
        for fps, first in ((10, 0), (2, 300), (5, 360))
    ]
    (path := tmp_path / f"a.{name}").write_bytes(b"".join(part.getvalue() for part in parts))
    assert (probed(path).duration, probed(path).rate_is_assumed) == (90 * SECOND, False)
    assert numbers(path, [10, 40, 70, 89]) == [100, 320, 410, 505]
    assert numbers(path, [75]) == [435]
    assert probed(path, Known(frame_rate=10)).duration == 51 * SECOND


@pytest.mark.parametrize("stated_fps", [1, 25])
def test_one_damaged_header_does_not_change_a_raw_streams_rate(tmp_path, stated_fps):
    parts = [
        write_video(io.BytesIO(), frames / fps, fps, format="h264", options={"g": "15"}).getvalue()
        for fps, frames in ((5, 150), (stated_fps, 15), (5, 135))
    ]
    (path := tmp_path / "a.h264").write_bytes(b"".join(parts))
    assert (probed(path).duration, probed(path).frame_us) == (60 * SECOND, SECOND // 5)


def with_sound(source, path, seconds):
    with av.open(source) as silent, av.open(str(path), "w") as copy:
        video = copy.add_stream_from_template(silent.streams.video[0])
        sound = copy.add_stream("mp2", 32000, options={"b": "64000"})
        packets = [packet for packet in silent.demux() if packet.size]
        for packet in packets:
            packet.stream = video
        for second in range(seconds):
            frame = av.AudioFrame.from_ndarray(np.zeros((1, 64000), np.int16), "s16", "stereo")
            frame.sample_rate, frame.pts = 32000, 32000 * second
            packets += sound.encode(frame)
        copy.mux(sorted(packets, key=lambda packet: packet.pts * packet.time_base))
    return path


@pytest.mark.parametrize("name", ["a.ts", "a.mkv", "a.mp4"])
def test_sound_between_rare_frames_is_not_taken_for_damage_and_hides_none(tmp_path, name):
    times = [*np.arange(0, 10, 0.2), *range(10, 60, 5), *np.arange(60, 120, 0.2)]
    path = with_sound(write_video(tmp_path / "silent.mkv", times=times, options={"bf": "0"}), tmp_path / name, 120)
    assert numbers(path, [5.1, 12, 33, 57, 61.1]) == [25, 50, 54, 59, 65]
    assert not any("damaged" in found.flags for found in samples(path, range(119)))
    content = bytearray(path.read_bytes())
    start, end = int(len(content) * 0.7), int(len(content) * 0.8)
    content[start:end] = bytes(end - start)
    path.write_bytes(content)
    assert any(found.picture is None for found in samples(path, range(119)))


def test_a_half_width_frame_is_shown_at_its_full_width(tmp_path):
    path = write_video(tmp_path / "a.mp4", 1, 1, draw=lambda _: np.zeros((1080, 960, 3), np.uint8))
    assert samples(path, [0])[0].picture.pixels.shape == (1080, 1920, 3)
    assert probed(path, Known(pixel_aspect=1)).pixel_aspect == 1


def sd_card_file(tag, codec, times_ms):
    options = {"bf": "0"} if tag == b"HXVS" else {"x265-params": "log-level=none:pools=none:bframes=0"}
    raw = write_video(io.BytesIO(), len(times_ms) / 5, codec=codec[0], format=codec[1], options=options)
    chunks = [struct.pack("<4sII4x", tag, 96, 64)]
    for packet, time_ms in zip(av.open(io.BytesIO(raw.getvalue())).demux(), times_ms, strict=False):
        chunks += [struct.pack("<4sII4x", b"HXVF", packet.size, time_ms % 2**32), bytes(packet)]
        chunks += [struct.pack("<4sII4x", b"HXAF", 7, 0), b"HXVF..."]
    return b"".join(chunks) + struct.pack("<4sII4x", b"HXFI", 0, 0)


@pytest.mark.parametrize(("tag", "codec"), [(b"HXVS", ("libx264", "h264")), (b"HXVT", ("libx265", "hevc"))])
def test_an_sd_cards_file_plays_by_its_chunks_clock(tag, codec):
    # The rate halves after ten seconds, and the clock wraps around.
    content = sd_card_file(tag, codec, [2**32 - 5000 + 200 * n + 200 * max(0, n - 50) for n in range(100)])
    with playable(io.BytesIO(content)) as file:
        video = probe(file, Known())
        found = sample(file, video.from_time(0), [s * SECOND for s in (0, 10, 20, 28)], 2048)
        assert ([frame_number(one.picture.pixels) for one in found], video.damage) == ([0, 50, 75, 95], None)
    with playable(io.BytesIO(content[: len(content) // 2])) as file:
        assert "cut short" in probe(file, Known()).damage


def test_a_real_sd_cards_file():
    with open(real_data("video", "A231130_171422_171436.265"), "rb") as source, playable(source) as file:
        video = probe(file, Known())
        (found,) = sample(file, video, [10 * SECOND], 4096)
    assert (video.duration / SECOND, video.damage) == (pytest.approx(13.9, abs=0.2), None)
    assert (found.picture.pixels.shape, found.flags) == ((1920, 2560, 3), ())
