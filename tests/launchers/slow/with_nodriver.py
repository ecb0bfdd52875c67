"""nodriver speaks to the browser with no driver in between. The mode is ignored."""

import asyncio

import nodriver

from common import CHROMIUM, FLAGS, PAGE, PROFILE, serve

loop = asyncio.new_event_loop()
asyncio.set_event_loop(loop)
run = loop.run_until_complete

browser = run(
    nodriver.start(
        headless=True,
        user_data_dir=PROFILE,
        browser_executable_path=CHROMIUM,
        browser_args=[flag for flag in FLAGS if flag != "--no-sandbox"],
        sandbox="--no-sandbox" not in FLAGS,
    )
)
tab = run(browser.get(PAGE))
# That does not wait for the page.
while not run(tab.evaluate("document.title")):
    run(asyncio.sleep(0.05))

serve(lambda: run(tab.evaluate("document.title")), browser.stop, f"http://127.0.0.1:{browser.config.port}")
