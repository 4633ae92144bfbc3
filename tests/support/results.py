"""Results tables with known contents, and a browser to read their reports in."""

import shutil
from contextlib import contextmanager
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pytest
from playwright.sync_api import sync_playwright

from pipelines.results.table import SCHEMA

START = datetime(2025, 1, 6, tzinfo=UTC)  # A Monday.
SCRIPT = "</script><script>alert(1)</script><img src=x onerror=alert(2)>"


def minutes_table(camera, minutes, counts, **columns):
    """One `ok` row for each of the minutes after START."""
    size = len(minutes)
    same = {"source": "a.mp4", "camera": camera, "status": "ok", "model": "first", "flags": [], "zones": []}
    columns = {
        "timestamp": np.rint(START.timestamp() + 60 * np.asarray(minutes)).astype(np.int64) * 10**6,
        "count": np.asarray(counts, float),
        "frame_hash": pa.array(np.arange(size)).cast(pa.string()),
    } | columns
    same["path_day"] = "undated"
    return pa.table(
        [columns.get(f.name, pa.repeat(pa.scalar(same.get(f.name), f.type), size)) for f in SCHEMA], schema=SCHEMA
    )


@contextmanager
def browser_page(width=1280, **options):
    """A page in Chromium, and a list that collects its errors, dialogs and requests for anything but the file."""
    if not shutil.which("chromium"):
        pytest.skip("Chromium is not on the PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page, complaints = browser.new_page(viewport={"width": width, "height": 900}, **options), []
        page.on("console", lambda message: message.type == "error" and complaints.append(message.text))
        page.on("pageerror", lambda error: complaints.append(error))
        page.on("dialog", lambda dialog: complaints.append(dialog.message) or dialog.dismiss())
        page.on("request", lambda r: r.url.startswith(("file:", "data:", "blob:")) or complaints.append(r.url))
        yield page, complaints
        browser.close()
