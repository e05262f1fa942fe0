"""The MLflow UI, in a real browser."""

import socket
import subprocess
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import pytest
from fault_injection import find_surviving_processes
from helpers import BROWSER_OFFLINE_FLAGS, BROWSER_PATH, KEEPAWAY_COMMAND
from playwright.sync_api import expect, sync_playwright

import keepaway
from keepaway.tracking.store import TrackingStore


@pytest.fixture
def trained_run(monkeypatch):
    directory = Path("my 100% études? #1")
    directory.mkdir()
    monkeypatch.chdir(directory)
    return keepaway.train("pass", out="<b>first", workers=0, overrides={"budget.hours": 5})


@pytest.mark.skipif(BROWSER_PATH is None, reason="needs Chromium")
def test_ui_url_opens_runs_table(trained_run):
    with subprocess.Popen([*KEEPAWAY_COMMAND, "ui"], stdout=subprocess.PIPE, text=True) as server:
        try:
            url = server.stdout.readline().strip()
            children = psutil.Process(server.pid).children(recursive=True)
            with sync_playwright() as playwright:
                browser = playwright.chromium.launch(
                    executable_path=BROWSER_PATH, args=BROWSER_OFFLINE_FLAGS
                )
                page = browser.new_page(viewport={"width": 1800, "height": 900})
                hosts = set()
                page.on("request", lambda request: hosts.add(urlsplit(request.url).hostname))
                page.goto(url)
                run_link = page.get_by_role("link", name="<b>first")
                expect(run_link).to_be_visible(timeout=90_000)
                expect(page.get_by_role("columnheader", name="mean_s").first).to_be_visible()
                run_link.click()
                page.get_by_role("tab", name="Artifacts").click(timeout=60_000)
                expect(page.get_by_text("curve.png").first).to_be_visible(timeout=60_000)
                page.get_by_text("replay.html").first.click()
                outcome_label = page.frame_locator("iframe").locator("#ending")
                expect(outcome_label).to_contain_text("after", timeout=60_000)
                browser.close()
        finally:
            server.terminate()
    assert hosts - {None} == {"127.0.0.1"}
    assert find_surviving_processes(children) == []


@pytest.mark.usefixtures("shared_store")
def test_ui_rejects_port_in_use():
    TrackingStore.from_uri(None).connect()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        raises_error = pytest.raises(keepaway.InputError, match="cannot listen on port")
        with raises_error, keepaway.ui(port=listener.getsockname()[1]):
            pass
