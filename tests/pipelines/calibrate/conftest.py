import pytest

from tests.support.cameras import CAMERAS_FILE, write_counts


@pytest.fixture
def site(tmp_path, count, run, toy_model):
    class Site:
        archive, cameras = tmp_path / "archive", tmp_path / "cameras.yaml"
        cameras.write_text(CAMERAS_FILE)

        def count(self, *options):
            return count(self.archive, "--cameras", self.cameras, *options)

        def calibrate(self, *arguments, status=0):
            outcome = run("calibrate", "--out", count.out, "--model", toy_model, *arguments)
            assert outcome.status == status, outcome.out + outcome.err
            return outcome.out + outcome.err

        def check(self, truth):
            return self.calibrate("--counts", write_counts(tmp_path / "counts.csv", dict([*truth.items()][:40:2])))

    return Site()
