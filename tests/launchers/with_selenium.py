"""Modes: stay; detach (asks chromedriver to leave the browser running); daemonize (a fork carries on)."""

import os

from selenium import webdriver

from common import CHROMIUM, FLAGS, MODE, PAGE, PROFILE, serve

os.environ.update(SE_OFFLINE="true", SE_AVOID_STATS="true")
options = webdriver.ChromeOptions()
options.binary_location = CHROMIUM
for flag in ["--headless", *FLAGS]:
    options.add_argument(flag)
if PROFILE:
    options.add_argument(f"--user-data-dir={PROFILE}")
options.add_experimental_option("detach", MODE == "detach")
driver = webdriver.Chrome(options=options, service=webdriver.ChromeService("/usr/bin/chromedriver"))
driver.get(PAGE)

if MODE == "daemonize":
    if os.fork():
        os._exit(0)
    os.setsid()

port = driver.capabilities["goog:chromeOptions"]["debuggerAddress"].rpartition(":")[2]
serve(lambda: driver.title, driver.quit, f"http://127.0.0.1:{port}")
