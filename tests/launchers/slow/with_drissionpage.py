"""Modes: auto_port (a free port and a throwaway profile); lasting (the default: the next run finds it on port 9222)."""

from DrissionPage import Chromium, ChromiumOptions

from common import CHROMIUM, FLAGS, MODE, PAGE, PROFILE, serve

options = ChromiumOptions().set_browser_path(CHROMIUM).headless()
for flag in FLAGS:
    options.set_argument(flag)
if MODE == "auto_port":
    options.auto_port()
elif PROFILE:
    options.set_user_data_path(PROFILE)
browser = Chromium(options)
tab = browser.latest_tab
tab.get(PAGE)

serve(lambda: tab.title, browser.quit, f"http://{browser.address}")
