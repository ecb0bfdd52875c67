"""Playwright for Python, which runs the browser through a Node driver."""

from playwright.sync_api import sync_playwright

from common import CHROMIUM, FLAGS, PAGE, PROFILE, serve

chromium = sync_playwright().start().chromium
options = {"executable_path": CHROMIUM, "args": FLAGS}
browser = chromium.launch_persistent_context(PROFILE, **options) if PROFILE else chromium.launch(**options)
tab = browser.new_page()
tab.goto(PAGE)
serve(tab.title, browser.close)
