"""The earliest frame that a nightly run has stored and not yet alerted on. It outlasts a run that is killed."""

from datetime import datetime

from cpnet.files import Location
from pipelines import storage
from pipelines.results.table import results_folder

FILE = "unalerted-since.txt"


def unalerted_since(folder: Location) -> datetime | None:
    """Return its time, if there is one."""
    content = storage.read_if_there(_url(folder))
    return datetime.fromisoformat(content.decode()) if content else None


def note_unalerted(folder: Location, earliest: datetime) -> None:
    """Record a frame's time, unless an earlier one stands."""
    if not (noted := unalerted_since(folder)) or earliest < noted:
        storage.write(_url(folder), earliest.isoformat().encode())


def clear_unalerted(folder: Location) -> None:
    """Record that all frames have been alerted on."""
    if unalerted_since(folder):
        storage.filesystem(url := _url(folder)).rm_file(url)


def _url(folder: Location) -> str:
    return f"{results_folder(folder)}/{FILE}"
