"""The report in headless Firefox, which must be on PATH. Playwright drives only its own build of it."""

import shutil
import socket
from functools import partial

import pytest
from marionette_driver import By, Wait
from marionette_driver.keys import Keys
from marionette_driver.marionette import Marionette

import gbias
from tests.runs.cases import record_run


@pytest.fixture
def firefox(tmp_path):
    binary = shutil.which("firefox-esr") or shutil.which("firefox")
    assert binary, "This test needs firefox-esr or firefox on PATH."
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    saving = {"browser.download.folderList": 2, "browser.download.dir": str(tmp_path)}
    browser = Marionette(
        bin=binary, port=port, headless=True, workspace=str(tmp_path), gecko_log=str(tmp_path), prefs=saving
    )
    try:
        browser.start_session()
        yield browser
    finally:
        browser.cleanup()


def test_firefox_draws_reads_and_exports(firefox, tmp_path):
    history, wait = record_run().history, Wait(firefox, timeout=60)
    firefox.navigate(f"{gbias.report.write_page(history, tmp_path / 'page.html').as_uri()}#digits=all")
    wait.until(lambda _: firefox.find_elements(By.CSS_SELECTOR, "main[aria-busy=false]"))
    assert len(firefox.find_elements(By.CSS_SELECTOR, ".chart .cartesianlayer .subplot")) == 10
    firefox.find_element(By.CSS_SELECTOR, "#rank .chart").send_keys(Keys.END)
    tip = dict(line.split(": ") for line in firefox.find_element(By.ID, "tip").text.splitlines())
    assert float(tip["Effective rank"]) == pytest.approx(history[-1].effective_rank.median().item(), rel=1e-12)
    for label, mark in (("PNG", b"\x89PNG"), ("SVG", b"Irrep against step"), ("CSV", b'"Irrep","Dimension"')):
        firefox.find_element(By.XPATH, f"//section[@id='steps']//button[.='{label}']").click()
        files = partial(tmp_path.glob, f"gbias-steps_run_local-linearizations.{label.lower()}")
        wait.until(lambda _, files=files, mark=mark: any(mark in file.read_bytes() for file in files()))
