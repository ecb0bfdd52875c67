"""A pytest test that opens a browser and hangs."""

import time

from playwright.sync_api import sync_playwright


def test_hangs():
    with sync_playwright() as playwright:
        playwright.chromium.launch(executable_path="/usr/bin/chromium", args=["--disable-gpu"]).new_page()
        print("ready", flush=True)
        time.sleep(3600)
