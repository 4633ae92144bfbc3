"""Path templates, such as `%Y-%m-%d/%H/{camera}/%M.%S.mp4`, matched against the end of a path."""

import re
import unicodedata
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta

from cpnet.errors import UsageError

MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
FIELDS = {
    **dict.fromkeys("ymdHIMS", r"\d{2}"),
    "Y": r"(?:19|20)\d{2}",
    "b": "|".join(month[:3] for month in MONTHS),
    "B": "|".join(MONTHS),
    "p": r"[ap]\.?m\.?",
    "f": r"\d{1,6}",
    "s": r"\d{9,10}",
    "Q": r"\d{12,13}",
    "z": r"Z|[+-]\d{2}:?\d{2}",
}
WILDCARDS = {"*": "[^/]*", "%%": "%"}
TOKEN = re.compile(r"\{end:[^}]*\}|\{[^}]*\}|%.?|.", re.DOTALL)


@dataclass(frozen=True)
class Reading:
    """What a template read from a path."""

    camera: str | None
    start: datetime | None
    end: datetime | None
    """Both are naive unless the path has an offset or a Unix time."""
    before_camera: str = ""
    """The path up to the camera's name."""


class Template:
    """A compiled path template."""

    def __init__(self, text: str) -> None:
        self.text = unicodedata.normalize("NFC", text.strip()).replace("\\", "/").removeprefix("./")
        if "**" in self.text:
            raise UsageError(f"the template {text!r} has **; write one * for each folder, and none for those before")
        self._pattern = _compile(self.text)
        fields = set(self._pattern.groupindex)
        if ("I" in fields) != ("p" in fields) or ("end_I" in fields) != ("end_p" in fields):
            raise UsageError(f"the template {text!r} needs both %I and %p, or morning and evening would be the same")
        self.has_time = bool(fields & set("sQ") or (_has_date(fields) and fields & set("HI")))
        if not self.has_time and fields & set("HIMSf"):
            raise UsageError(f"the template {text!r} must give a whole date and the hour (%Y, %m, %d and %H), or %s")
        self.has_camera_in_name = "{camera}" in self.text.rpartition("/")[2]
        folders = self.text.split("/")[:-1]
        prefixes = (_compile("/".join(folders[: depth + 1])) for depth in range(len(folders)))
        self._dated_folder = next((prefix for prefix in prefixes if _has_date(set(prefix.groupindex))), None)

    def read(self, path: str) -> Reading | None:
        """Read a path's camera and times. None if the path does not fit, or names no real date."""
        if not (match := self._pattern.search(unicodedata.normalize("NFC", path))):
            return None
        values = match.groupdict()
        before = match.string[: match.start("camera")] if "camera" in values else ""
        if not self.has_time:
            return Reading(values.get("camera"), None, None, before)
        ends = {name.removeprefix("end_"): value for name, value in values.items() if name.startswith("end_")}
        try:
            inherited = {name: value for name, value in values.items() if not (name in "Ip" and "H" in ends)}
            start, end = _moment(values), _moment(inherited | ends) if ends else None
        except ValueError:
            return None
        if end and end < start:  # It ran past midnight.
            end += timedelta(days=1)
        return Reading(values.get("camera"), start, end, before)

    def folder_day(self, folder: str) -> date | None:
        """The day whose files are in this folder, if it is one of the template's dated folders."""
        if self._dated_folder and (match := self._dated_folder.search(folder)):
            with suppress(ValueError):
                return _moment(match.groupdict()).date()
        return None


def _has_date(fields: set[str]) -> bool:
    return all(fields & set(choices) for choices in ("Yy", "mbB", "d"))


def _may_be_digit(token: str) -> bool:
    return token.isdigit() or (token.startswith(("%", "{", "*")) and token not in ("%p", "%b", "%B", "%%"))


def _compile(text: str) -> re.Pattern[str]:
    seen: set[str] = set()

    def group(name: str, pattern: str) -> str:
        repeated = name in seen
        seen.add(name)
        return f"(?P={name})" if repeated else f"(?P<{name}>{pattern})"

    def translate_all(text: str, prefix: str) -> str:
        tokens = ["", *TOKEN.findall(text), ""]
        return "".join(
            translate(token, prefix, stands_alone=not any(map(_may_be_digit, (before, after))))
            for before, token, after in zip(tokens, tokens[1:], tokens[2:], strict=False)
        )

    def translate(token: str, prefix: str, stands_alone: bool) -> str:
        if token in WILDCARDS:
            return WILDCARDS[token]
        if token == "{camera}":
            return group("camera", "[^/]+?")
        if token.startswith("{end:"):
            return translate_all(token[5:-1], "end_")
        if token[0] == "%" and token[1:] in FIELDS:
            # Between separators, a missing leading zero leaves no doubt.
            return group(prefix + token[1], r"\d{1,2}" if stands_alone and token[1] in "mdHIMS" else FIELDS[token[1]])
        if token[0] in "%{":
            known = ", ".join(["{camera}", "{end:...}", *(f"%{field}" for field in FIELDS)])
            raise UsageError(f"the template {text!r} has the unknown field {token}; the fields are {known}")
        return re.escape(token)

    body = translate_all(text.removeprefix("/"), "")
    return re.compile(rf"(?:^|/){body}\Z", re.IGNORECASE)


def _moment(values: dict[str, str]) -> datetime:
    microseconds = int(values.get("f", "").ljust(6, "0"))
    if "s" in values:
        return datetime.fromtimestamp(int(values["s"]), UTC).replace(microsecond=microseconds)
    if "Q" in values:
        return datetime.fromtimestamp(0, UTC) + timedelta(milliseconds=int(values["Q"]))
    year = int(values.get("Y") or f"20{values['y']}")
    month, day, hour, minute, second = (int(values.get(field, 0)) for field in "mdHMS")
    if name := values.get("b") or values.get("B"):
        month = 1 + [own[:3] for own in MONTHS].index(name[:3].lower())
    if "I" in values:
        if not 1 <= int(values["I"]) <= 12:
            raise ValueError("no such hour")
        hour = int(values["I"]) % 12 + 12 * (values["p"][0] in "pP")
    zone = datetime.strptime(values["z"].upper(), "%z").tzinfo if "z" in values else None
    return datetime(year, month, day, hour, minute, second, microseconds, zone)
