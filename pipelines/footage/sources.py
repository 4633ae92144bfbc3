"""From what the user named (files, folders, globs, lists of them) to a stream of files."""

import os
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from fsspec.utils import glob_translate

from cpnet.errors import UsageError
from cpnet.files import read_bytes
from pipelines import storage
from pipelines.footage.kinds import extension
from pipelines.storage import File

LIST_EXTENSIONS = (".txt", ".lst", ".list")
MAX_LIST_BYTES = 256 * 2**20
Prune = Callable[[str, str], bool]
"""(folder, root) -> whether to leave the folder unlisted."""


class Found(NamedTuple):
    """A file that a source led to."""

    file: File
    root: str
    """The folder that was named, or else the file's own."""


def find_files(source: str, prune: Prune | None) -> Iterator[Found]:
    """Yield the files of a source, without listing the folders that `prune` rules out."""
    url = storage.canonical(source)
    if extension(url) in LIST_EXTENSIONS and storage.filesystem(url).isfile(url):
        return _from_list(url, prune)
    return _from_url(url, prune)


def _from_url(url: str, prune: Prune | None) -> Iterator[Found]:
    # Dahua's names have brackets, so a path that exists is never a pattern.
    wildcard = re.search(r"[^/]*[*?\[]", url)
    pattern = url if wildcard and not storage.filesystem(url).exists(url) else None
    root = url[: wildcard.start() - 1] or "/" if wildcard and pattern else url
    fixed_depth = pattern and "**" not in pattern
    parts = url.split("/")

    def enter(folder: str) -> bool:
        if fixed_depth and not _compile("/".join(parts[: folder.count("/") + 1])).match(folder):
            return False
        return not (prune and prune(folder, root))

    matcher = _compile(pattern) if pattern else None
    matched = False
    for file in storage.walk(root, enter if prune or fixed_depth else None):
        if not matcher or matcher.match(file.path) or file.url.endswith("/"):  # Or an unlistable folder.
            matched = True
            yield Found(file, root if file.url != root else root.rpartition("/")[0])
    if pattern and not matched and not prune:
        raise UsageError(f"no file matches {pattern}")


def _compile(pattern: str) -> re.Pattern[str]:
    """A pattern that matches a folder takes everything in it."""
    try:
        return re.compile(re.sub(r"\\[Zz]$", r"(?:/|$)", glob_translate(pattern)))
    except (ValueError, re.error) as error:
        raise UsageError(f"{pattern} is not a valid pattern: {error}") from None


def _from_list(url: str, prune: Prune | None) -> Iterator[Found]:
    """One source a line, relative to the list's own folder. One that is missing fails; the rest are counted."""
    if storage.filesystem(url).size(url) > MAX_LIST_BYTES:
        raise UsageError(f"{url} is over the limit of {MAX_LIST_BYTES // 2**20} MiB for a list of sources")
    try:
        lines = read_bytes(url).decode("utf-8-sig").splitlines()
    except UnicodeDecodeError:
        raise UsageError(f"{url} is not UTF-8 text; save it as UTF-8") from None
    folder = url.rpartition("/")[0]
    missing: list[tuple[int, str]] = []
    any_exists = False
    for number, line in enumerate(lines, start=1):
        entry = line.strip().strip('"').replace("\\", "/")
        if not entry or entry.startswith("#"):
            continue
        if "\0" in entry:
            raise UsageError(f"{url} is not UTF-8 text; save it as UTF-8")
        absolute = "://" in entry or os.path.isabs(os.path.expanduser(entry))
        entry = storage.canonical(entry if absolute else f"{folder}/{entry.removeprefix('./')}")
        try:
            for found in _from_url(entry, prune):
                yield found._replace(root=folder) if entry.startswith(f"{folder}/") else found
            any_exists = True
        except UsageError:
            missing.append((number, entry))
    if missing and not any_exists:
        raise UsageError(
            f"{url} was read as a list of sources, but none exists (line {missing[0][0]}: {missing[0][1]})"
        )
    for number, entry in missing:
        yield Found(File(entry, 0, "", 0, f"line {number} of {url} names it, but it does not exist"), folder)
