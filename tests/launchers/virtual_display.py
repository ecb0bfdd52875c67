"""PyVirtualDisplay starts an Xvfb, and Selenium shows a window on it. The mode is ignored."""

import os

from pyvirtualdisplay import Display
from selenium import webdriver

from common import CHROMIUM, FLAGS, PAGE, PROFILE, serve

os.environ.update(SE_OFFLINE="true", SE_AVOID_STATS="true")
display = Display().start()
options = webdriver.ChromeOptions()
options.binary_location = CHROMIUM
for flag in FLAGS:
    options.add_argument(flag)
if PROFILE:
    options.add_argument(f"--user-data-dir={PROFILE}")
driver = webdriver.Chrome(options=options, service=webdriver.ChromeService("/usr/bin/chromedriver"))
driver.get(PAGE)


def close():
    driver.quit()
    display.stop()


port = driver.capabilities["goog:chromeOptions"]["debuggerAddress"].rpartition(":")[2]
serve(lambda: driver.title, close, f"http://127.0.0.1:{port}")
