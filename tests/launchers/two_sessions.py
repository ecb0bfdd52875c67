"""Modes: selenium, playwright. Logs in on a profile of its own making and quits. Each `use` is another session."""

import os
import tempfile

from common import CHROMIUM, FLAGS, MODE, PAGE, serve

PROFILE = tempfile.mkdtemp(prefix="browser-profile-")


def with_selenium(page):
    from selenium import webdriver

    os.environ.update(SE_OFFLINE="true", SE_AVOID_STATS="true")
    options = webdriver.ChromeOptions()
    options.binary_location = CHROMIUM
    for flag in ["--headless", f"--user-data-dir={PROFILE}", *FLAGS]:
        options.add_argument(flag)
    with webdriver.Chrome(options=options, service=webdriver.ChromeService("/usr/bin/chromedriver")) as driver:
        driver.get(page)
        return driver.title


def with_playwright(page):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        with playwright.chromium.launch_persistent_context(PROFILE, executable_path=CHROMIUM, args=FLAGS) as browser:
            tab = browser.new_page()
            tab.goto(page)
            return tab.title()


session = {"selenium": with_selenium, "playwright": with_playwright}[MODE]
session(PAGE)
serve(lambda: session(PAGE.replace("/login", "/whoami")), endpoint=PROFILE)
