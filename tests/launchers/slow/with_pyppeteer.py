"""Runs in .venv-pyppeteer, since it needs older websockets and urllib3 than the others. The mode is ignored."""

import asyncio
from urllib.parse import urlsplit

import pyppeteer

from common import CHROMIUM, FLAGS, PAGE, PROFILE, serve

loop = asyncio.new_event_loop()
asyncio.set_event_loop(loop)
run = loop.run_until_complete

profile = {"userDataDir": PROFILE} if PROFILE else {}
browser = run(pyppeteer.launch(executablePath=CHROMIUM, args=FLAGS, **profile))
tab = run(browser.newPage())
run(tab.goto(PAGE))

serve(lambda: run(tab.title()), lambda: run(browser.close()), f"http://{urlsplit(browser.wsEndpoint).netloc}")
