"""The addresses that alerts go to. The cameras file is copied beside the results, so it may hold no secret."""

import os
import re
from dataclasses import dataclass
from urllib.parse import quote

from cpnet.errors import UsageError

VARIABLE = re.compile(r"\$\{(\w+)\}|\$(\w+)")
# Any other service is addressed by a token.
OPEN_SCHEMES = re.compile(r"jsons?|forms?|xmls?|mailtos?|ntfys?|r?syslog", re.IGNORECASE)
SECRET_OPTION = re.compile(r"[?&][^=&]*(?:pass|token|key|secret|auth)[^=&]*=([^&]*)", re.IGNORECASE)
FILLED = "\0"


@dataclass(frozen=True)
class Address:
    """An Apprise URL, in which `${NAME}` stands for an environment variable."""

    text: str

    def __post_init__(self) -> None:
        scheme, is_url, rest = VARIABLE.sub(FILLED, self.text).partition("://")
        if not is_url and not scheme.startswith(FILLED):
            raise UsageError("expected an Apprise URL, such as json://host/path or slack://${SLACK_TOKEN}")
        authority = re.split("[/?]", rest)[0]
        user, has_password, password = authority.rpartition("@")[0].partition(":")
        secrets = SECRET_OPTION.findall(rest) + [password] * bool(has_password)
        secrets += [user] * bool(scheme.startswith("ntfy") and user and not has_password)
        lacks_token = is_url and not OPEN_SCHEMES.fullmatch(scheme) and FILLED not in scheme + authority
        if lacks_token or any(secret != FILLED for secret in secrets):
            raise UsageError("this file is stored with the results, so write a password or token as ${NAME}")

    def with_secrets(self) -> str:
        """Fill in the variables."""

        def filled(found: re.Match[str]) -> str:
            if not (value := os.environ.get(name := found[1] or found[2], "").strip()):
                raise UsageError(f"the environment variable {name} is not set")
            is_login = "://" in self.text[: found.start()] and self.text[found.end() :].startswith("@")
            return quote(value, safe="") if is_login else value

        return VARIABLE.sub(filled, self.text)
