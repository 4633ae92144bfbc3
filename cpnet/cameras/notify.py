"""The addresses that alerts go to. The cameras file is copied beside the results, so it may hold no secret."""

import os
import re
from dataclasses import dataclass
from urllib.parse import quote

from cpnet.errors import UsageError

VARIABLE = re.compile(r"\$\{(\w+)\}|\$(\w+)")
# Any other service is addressed by a token.
OPEN_SCHEMES = re.compile(r"(jsons?|forms?|xmls?|mailtos?|ntfys?|syslog|rsyslog)://", re.IGNORECASE)
TYPED_SECRET = re.compile(
    r"://[^/@:]*:[^/@$]+@|[?&][^=&]*(pass|token|key|secret|auth)[^=&]*=[^$&]+(&|$)", re.IGNORECASE
)


@dataclass(frozen=True)
class Address:
    """An Apprise URL, in which `${NAME}` stands for an environment variable."""

    text: str

    def __post_init__(self) -> None:
        has_variable = VARIABLE.search(self.text)
        if "://" not in self.text and not has_variable:
            raise UsageError("expected an Apprise URL, such as json://host/path or slack://${SLACK_TOKEN}")
        if TYPED_SECRET.search(self.text) or not (has_variable or OPEN_SCHEMES.match(self.text)):
            raise UsageError("this file is stored with the results, so write a password or token as ${NAME}")

    def with_secrets(self) -> str:
        """Fill in the variables."""

        def filled(found: re.Match[str]) -> str:
            if not (value := os.environ.get(name := found[1] or found[2], "").strip()):
                raise UsageError(f"the environment variable {name} is not set")
            is_login = "://" in self.text[: found.start()] and self.text[found.end() :].startswith("@")
            return quote(value, safe="") if is_login else value

        return VARIABLE.sub(filled, self.text)
