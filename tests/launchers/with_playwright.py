"""Playwright for Python, which runs the browser through a Node driver."""

from playwright.sync_api import sync_playwright

from common import CHROMIUM, FLAGS, PAGE, serve

browser = sync_playwright().start().chromium.launch(executable_path=CHROMIUM, args=FLAGS)
tab = browser.new_page()
tab.goto(PAGE)
serve(tab.title, browser.close)
