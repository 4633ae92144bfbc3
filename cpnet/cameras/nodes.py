"""Reading YAML nodes, which keep their line numbers and their text as typed: a camera called 01 or No stays that."""

import difflib
import math
import re
import unicodedata
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any

import yaml

from cpnet.errors import UsageError

Entries = dict[str, yaml.Node]
MERGE = "<<"
MAX_VALUES = 1_000_000


def check_size(root: yaml.Node) -> None:
    """Refuse a file whose aliases contain themselves, or multiply it beyond any real site."""
    sizes: dict[yaml.Node, float] = {}

    def size(node: yaml.Node) -> float:
        if node not in sizes:
            sizes[node] = math.inf
            children = chain.from_iterable(node.value) if isinstance(node, yaml.MappingNode) else node.value
            sizes[node] = 1 if isinstance(node, yaml.ScalarNode) else 1 + sum(map(size, children))
        return sizes[node]

    if size(root) > MAX_VALUES:
        raise mistake(root, f"with its aliases written out, the file is over the limit of {MAX_VALUES:,} values")


def mapping(node: yaml.Node | None, known: Collection[str] | None = None) -> Entries:
    """Return a node's entries by key, refusing a key that is repeated or not `known`."""
    if node is None or (isinstance(node, yaml.ScalarNode) and not node.value):
        return {}
    if not isinstance(node, yaml.MappingNode):
        raise mistake(node, "expected lines of the form `key: value`")
    entries: Entries = {}
    merged: Entries = {}
    for key_node, item in node.value:
        key = value(key_node, str)
        if key == MERGE:
            for source in reversed(item.value) if isinstance(item, yaml.SequenceNode) else [item]:
                merged |= mapping(source, known)
            continue
        if known is not None and key not in known:
            raise mistake(key_node, f"unknown key {key!r}{hint(key, known) or '; the keys are ' + ', '.join(known)}")
        if key in entries:
            raise mistake(key_node, f"{key!r} is given twice")
        entries[key] = item
    return merged | entries


def as_typed(content: bytes) -> Any:
    """Read a file that has been checked into dictionaries, lists and text, with its merges written out."""

    def plain(node: yaml.Node) -> Any:
        if isinstance(node, yaml.MappingNode):
            return {key: plain(own) for key, own in mapping(node).items()}
        return list(map(plain, node.value)) if isinstance(node, yaml.SequenceNode) else node.value

    return plain(root) if (root := yaml.compose(content, yaml.CBaseLoader)) else {}


def sequence(node: yaml.Node, expected: str, lengths: range = range(1, 10_000)) -> list[yaml.Node]:
    """Return a list's nodes, or say what was `expected`."""
    if not isinstance(node, yaml.SequenceNode) or len(node.value) not in lengths:
        raise mistake(node, f"expected {expected}")
    return list(node.value)


def value[T](node: yaml.Node, parse: Callable[[str], T]) -> T:
    """Parse a single value, naming its line if it is wrong."""
    if not isinstance(node, yaml.ScalarNode) or not node.value:
        raise mistake(node, "expected one value; put a path in 'single quotes'")
    if set("“”‘’") & {node.value[0], node.value[-1]}:  # noqa: RUF001
        raise mistake(
            node, f"{node.value if '://' not in node.value else 'the URL'} has typographic quotes; type plain ones"
        )
    with blaming(node):
        return parse(unicodedata.normalize("NFC", node.value))


def number(text: str) -> float:
    """Read a finite number."""
    try:
        if math.isfinite(parsed := float(text)):
            return parsed
    except ValueError:
        pass
    raise UsageError(f"{text!r} is not a number such as 1200 or 2.5")


def amount(text: str) -> float:
    """Read a number that may run into thousands, where 1.200 could mean two things."""
    if re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", text):
        raise UsageError(f"{text} is ambiguous: write it without a separator, or with more or fewer decimals")
    return number(text)


@contextmanager
def blaming(node: yaml.Node) -> Iterator[None]:
    """Add the node's line to a UsageError from the block."""
    try:
        yield
    except UsageError as error:
        raise mistake(node, str(error)) from None


def mistake(node: yaml.Node, message: str) -> UsageError:
    """Make an error that names the node's line."""
    return UsageError(f"line {node.start_mark.line + 1}: {message}")


def hint(typed: str, choices: Collection[str]) -> str:
    """Suggest the choice that is closest to what was typed, as the end of a message."""
    close = difflib.get_close_matches(typed, list(choices), n=1)
    return f"; did you mean {close[0]}?" if close else ""
