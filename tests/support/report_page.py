"""A report's page in a browser, and the run that makes one."""

import os
import subprocess
import sys

from support.checkout import ROOT


class Page:
    def __init__(self, browser):
        self.browser = browser

    def open(self, folder, address=""):
        self.browser.get("about:blank")
        self.browser.get((folder / "index.html").as_uri() + address)

    def one(self, selector):
        return self.browser.find_element("css selector", selector)

    def each(self, selector, expression="each.textContent"):
        script = f"return [...document.querySelectorAll(arguments[0])].map((each) => {expression})"
        return self.browser.execute_script(script, selector)

    def rows(self):
        return [name.partition("::")[2] for name in self.each("#matrix tbody th")]

    def choose(self, name):
        row = next(index for index, each in enumerate(self.rows(), 1) if each.startswith(name))
        self.one(f"#matrix tbody tr:nth-child({row}) button").click()

    def press(self, *keys):
        for key in keys:
            self.browser.switch_to.active_element.send_keys(key)


def run_suite(suite, *options, status):
    environment = {key: value for key, value in os.environ.items() if not key.startswith("PYTEST_")}
    done = subprocess.run(
        [sys.executable, "-m", "pytest", *options],
        cwd=suite,
        env=environment | {"PYTHONPATH": str(ROOT / "tests")},
        capture_output=True,
        timeout=300,
        check=False,
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout.decode()
