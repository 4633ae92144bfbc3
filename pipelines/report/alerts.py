"""Sends each finding once to each of the cameras file's `notify` addresses. What fails is kept for the next run."""

import json
import logging
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime, timedelta

from filelock import FileLock

from cpnet.cameras.notify import Address
from cpnet.cameras.origin import digest
from cpnet.errors import CpnetError, UsageError, describe
from cpnet.files import Location
from pipelines import storage
from pipelines.cluster.environment import cpnet_home
from pipelines.report.findings import Inspection
from pipelines.report.status import read_status
from pipelines.results.cameras import cameras_for
from pipelines.results.table import CountsTable, results_folder, sql_literal
from pipelines.results.unalerted import clear_unalerted, unalerted_since

log = logging.getLogger(__name__)
STATE_FILE = "alerts.json"
MAX_MESSAGES = 50
# A daily `--since 1d` leaves a gap between one period's end and the next one's start.
GAP_BETWEEN_PERIODS_S, FIRST_SAMPLE_S = 6 * 3600, 900
NIGHTLY_LOOKS_BACK = timedelta(days=31)


@dataclass
class Alert:
    """A finding that was seen, and where it has still to go."""

    key: str
    """A hash of its kind and place."""
    start: float | None
    end: float | None
    is_ongoing: bool
    severity: str
    title: str
    body: str
    """Both are emptied once every address has them."""
    sent: list[str] = field(default_factory=list)
    """Hashes of addresses."""


def notify(folder: Location, inspection: Inspection) -> int:
    """Send what has not been sent, and return the number of alerts that are still owed."""
    addresses = {digest(address.text): address for address in inspection.cameras.notify}
    if not addresses:
        raise UsageError("the cameras file has no `notify:` to send alerts to")
    url = f"{results_folder(folder)}/{STATE_FILE}"
    with FileLock(cpnet_home() / f"alerts-{digest(url)}.lock"):
        alerts = _read(url)
        alerts += list(_new(alerts, inspection))

        def save() -> None:
            for alert in alerts:
                if addresses.keys() <= set(alert.sent):
                    alert.title = alert.body = ""
            storage.write(url, json.dumps(list(map(asdict, alerts))).encode())

        save()
        for number, (name, address) in enumerate(addresses.items(), start=1):
            try:
                _deliver([alert for alert in alerts if alert.body and name not in alert.sent], name, address, save)
            except CpnetError as error:
                log.warning(f"Alerts for `notify` entry {number} are kept for the next run: {error}")
    return sum(bool(alert.body) for alert in alerts)


def notify_after_count(folder: Location, cameras_file: Location | None) -> None:
    """Alert on the last month, and on any older frames that nightly runs have counted since. A failure only warns."""
    try:
        if (table := CountsTable.open(folder)) and cameras_for(table, cameras_file).notify:
            lately = datetime.now(UTC) - NIGHTLY_LOOKS_BACK
            since = min(unalerted_since(folder) or lately, lately)
            # Before a table's first frame, no camera was missing.
            has_older = next(table.rows(f"timestamp < {sql_literal(since)}", ["timestamp"]), None)
            status = read_status(folder, since=since.isoformat() if has_older else None, cameras=cameras_file)
            notify(folder, status.inspection)
        clear_unalerted(folder)
    except Exception as error:
        log.warning(f"No alerts were sent: {describe(error)}")


def _read(url: str) -> list[Alert]:
    try:
        return [Alert(**own) for own in json.loads(storage.read_if_there(url) or "[]")]
    except ValueError, TypeError:
        raise UsageError(f"{url} is damaged; delete it, and the period's alerts are sent again") from None


def _new(alerts: list[Alert], inspection: Inspection) -> Iterator[Alert]:
    """A finding grows, and a moving period cuts off its start, so it is known by its place and by overlap."""
    known, ongoing = defaultdict(list), {id(alert) for alert in alerts if alert.is_ongoing}
    for alert in reversed(alerts):
        known[alert.key].append(alert)
        alert.is_ongoing &= (alert.end or 0) >= inspection.end
    for finding in inspection.findings:
        key, start, end = digest(finding.kind, finding.name, finding.zone), finding.start, finding.end
        is_ongoing = end is not None and end >= inspection.end
        reach = GAP_BETWEEN_PERIODS_S if start is not None and start <= inspection.start + FIRST_SAMPLE_S else 0
        for alert in known[key]:
            if start is None or end is None or alert.start is None or alert.end is None or finding.kind == "failed":
                break
            has_worsened = finding.severity == "high" != alert.severity
            if not has_worsened and alert.start <= end and start <= alert.end + reach * (id(alert) in ongoing):
                alert.start, alert.end = min(alert.start, start), max(alert.end, end)
                alert.is_ongoing |= is_ongoing
                break
        else:
            title = " ".join(f"cpnet, {finding.severity}: {finding.kind} at {finding.place}".split())
            yield Alert(
                key, start, end, is_ongoing, finding.severity, title, finding.line(inspection.cameras.display_timezone)
            )


def _deliver(owed: list[Alert], name: str, address: Address, save: Callable[[], None]) -> None:
    if not owed:
        return
    import apprise

    # Its log would show the addresses, secrets and all.
    logging.getLogger("apprise").disabled = True
    if not (sender := apprise.Apprise()).add(address.with_secrets()):
        raise CpnetError("Apprise does not know this address")
    batches = [[alert] for alert in owed[:MAX_MESSAGES]] + [owed[MAX_MESSAGES:]] * (len(owed) > MAX_MESSAGES)
    for batch in batches:
        title, body = batch[0].title, batch[0].body
        if len(batch) > 1:
            title, body = f"cpnet: {len(batch):,} more findings", f"{body}\n`cpnet status` lists the others."
        if not sender.notify(body, title, apprise.NotifyType.WARNING, body_format=apprise.NotifyFormat.TEXT):
            raise CpnetError("its server could not be reached, or refused")
        for alert in batch:
            alert.sent.append(name)
        save()
