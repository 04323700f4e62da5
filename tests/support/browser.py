"""Headless Chromium, for pages on disk."""

import os
import shutil
from contextlib import contextmanager

from selenium import webdriver

FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-lcd-text",
    "--disable-quic",
    "--disable-dev-shm-usage",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


def is_installed():
    return bool(shutil.which("chromium") and shutil.which("chromedriver"))


@contextmanager
def chromium():
    options = webdriver.ChromeOptions()
    # Given both paths, Selenium downloads nothing.
    options.binary_location = shutil.which("chromium")
    service = webdriver.ChromeService(shutil.which("chromedriver"))
    for flag in FLAGS + ["--no-sandbox"] * (os.geteuid() == 0):  # as root it does not start otherwise
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, service) as browser:
        browser.set_page_load_timeout(60)
        set_screen(browser, 1440, 900)
        yield browser


def set_screen(browser, width, height, scheme="light"):
    metrics = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
    features = [{"name": "prefers-color-scheme", "value": scheme}]
    browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})
