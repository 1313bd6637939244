"""The report in a real browser: `make browser`. It needs chromium and chromedriver on the PATH."""

import os
import shutil

import pytest
from judged_logs import QUICK, TRICKY, tricky_log
from selenium import webdriver
from selenium.webdriver.common.by import By

import tailorplan as tp

FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    chromium, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (chromium and driver):
        pytest.fail(
            "Install chromium and chromedriver; on Debian, `apt-get install chromium chromium-driver`."
        )
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    for flag in [*FLAGS, *as_root, f"--user-data-dir={tmp_path_factory.mktemp('profile')}"]:
        options.add_argument(flag)
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as opened:
        yield opened


@pytest.fixture(scope="module", params=["Better than logged practice.", "This log cannot tell."])
def headline(request, browser, tmp_path_factory):
    """Opens a report that should have this headline."""
    if request.param.startswith("Better"):
        estimate = tp.cross_validate(tricky_log(), folds=2, repeats=1)
    else:
        estimate = tp.evaluate(TRICKY[:2], tricky_log(15), **QUICK)
    path = tmp_path_factory.mktemp("report") / "report.html"
    tp.write_report(estimate, path)
    browser.set_window_size(1000, 800)
    browser.get(path.as_uri())
    return request.param


def test_the_verdict_comes_first(browser, headline):
    assert browser.find_element(By.TAG_NAME, "body").text.startswith(headline)
    assert browser.find_element(By.TAG_NAME, "h1").rect["y"] < 100


def test_every_plot_is_drawn_and_nothing_is_fetched(browser, headline):
    images = browser.find_elements(By.TAG_NAME, "img")
    assert len(images) == (7 if headline.startswith("Better") else 5)  # else no gains or subgroups
    assert all(image.get_property("naturalWidth") > 0 for image in images)
    assert all(
        image.get_attribute("src").startswith("data:") and image.get_attribute("alt") for image in images
    )
    assert browser.execute_script("return performance.getEntriesByType('resource').length") == 0
    assert browser.get_log("browser") == []


def test_labels_stay_text(browser, headline):
    assert {item.text for item in browser.find_elements(By.CSS_SELECTOR, ".legend li")} == set(TRICKY)
    assert not browser.find_elements(By.CSS_SELECTOR, "script, b, i, [onerror]")
    assert browser.title.startswith(headline)


def test_details_open_and_a_phone_needs_no_sideways_scrolling(browser, headline):
    table = browser.find_element(By.CSS_SELECTOR, "details table")
    assert not table.is_displayed()
    browser.find_element(By.TAG_NAME, "summary").click()
    assert "Effective" in table.text
    browser.set_window_size(400, 800)
    assert browser.execute_script(
        "const page = document.documentElement; return page.scrollWidth <= page.clientWidth"
    )
