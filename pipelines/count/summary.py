"""The account of a run, in which every file appears once."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

EXAMPLES = 5
OUTSIDE_WINDOW = "outside --since and --until"
NO_SLOT = "holding no sampling slot"
NO_FOOTAGE = "archives without footage"


@dataclass
class Summary:
    files: int = 0
    counted: int = 0
    partial: int = 0
    failed: int = 0
    unchanged: int = 0
    deferred: int = 0
    passed_over: Counter[str] = field(default_factory=Counter)
    frames: int = 0
    flagged: Counter[str] = field(default_factory=Counter)
    failures: list[tuple[str, str]] = field(default_factory=list)
    """The first few sources that failed, with their causes."""
    litter_in_archives: Counter[str] = field(default_factory=Counter)
    pruned_folders: int = 0
    outdated: int = 0
    failed_earlier: int = 0
    overlapping_frames: int = 0
    unmatched: int = 0
    zone_assumed: int = 0
    paused_slots: int = 0
    cameras_without_files: list[str] = field(default_factory=list)

    def note_failure(self, source: str, cause: str) -> None:
        if len(self.failures) < EXAMPLES:
            self.failures.append((source, cause))

    def totals(self) -> dict[str, int]:
        names = ("files", "counted", "partial", "failed", "unchanged", "deferred")
        passed_over = self.passed_over.total()
        return {name: getattr(self, name) for name in names} | {"passed_over": passed_over, "frames": self.frames}

    def lines(self) -> Iterator[str]:
        yield (
            "{files:,} files: {counted:,} counted, {partial:,} partial, {failed:,} failed, {unchanged:,} unchanged, "
            "{deferred:,} deferred, {passed_over:,} passed over. {frames:,} frames counted."
        ).format(**self.totals())
        yield from self.notices()

    def notices(self) -> Iterator[str]:
        for title, tally in (
            ("Passed over", self.passed_over),
            ("Passed over inside archives", self.litter_in_archives),
            ("Flagged frames", self.flagged),
        ):
            if tally:
                yield f"{title}: {', '.join(f'{number:,} {label}' for label, number in tally.most_common())}"
        for source, cause in self.failures:
            yield f"Failed: {source}: {cause}"
        if self.cameras_without_files:
            yield f"Notice: the cameras file names cameras without files: {', '.join(self.cameras_without_files)}"
        for number, notice in (
            (self.paused_slots, "sampling slots fall in pauses of their recordings, and have no row."),
            (self.pruned_folders, "dated folders lie outside --since and --until and were not listed."),
            (self.outdated, "files were counted with another model or other settings; --recount counts them again."),
            (self.failed_earlier, "unchanged files had failures in an earlier run; --recount tries them again."),
            (self.overlapping_frames, "frames were left out, as another file of their camera has those moments."),
            (self.unmatched, "files fit no path template; their camera and time come from the folder and the file."),
            (self.zone_assumed, "files state a time without a zone, read as UTC; set `timezone` in a cameras file."),
        ):
            if number:
                yield f"Notice: {number:,} {notice}"
