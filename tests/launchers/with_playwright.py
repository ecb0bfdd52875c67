"""Playwright for Python, which runs the browser through a Node driver.

Modes: launch; fork (a worker inherits the pipes to the driver, whose input then outlasts the script).
"""

import os
import signal

from playwright.sync_api import sync_playwright

from common import CHROMIUM, FLAGS, MODE, PAGE, PROFILE, serve

chromium = sync_playwright().start().chromium
options = {"executable_path": CHROMIUM, "args": FLAGS}
browser = chromium.launch_persistent_context(PROFILE, **options) if PROFILE else chromium.launch(**options)
tab = browser.new_page()
tab.goto(PAGE)
if MODE == "fork" and os.fork() == 0:
    signal.pause()
serve(tab.title, browser.close)
