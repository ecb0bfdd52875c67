"""undetected-chromedriver starts the browser itself, and its driver attaches. Modes: headless; window (on DISPLAY)."""

import shutil
import tempfile
from pathlib import Path

import undetected_chromedriver as uc

from common import CHROMIUM, FLAGS, MODE, PAGE, PROFILE, serve

options = uc.ChromeOptions()
for flag in FLAGS:
    options.add_argument(flag)
# The package patches its driver in place. This is the name that it gives to one that it downloads.
driver_copy = Path(tempfile.mkdtemp(dir=Path.home()), "undetected_chromedriver")
shutil.copy("/usr/bin/chromedriver", driver_copy)
driver = uc.Chrome(
    options,
    user_data_dir=PROFILE,
    driver_executable_path=str(driver_copy),
    browser_executable_path=CHROMIUM,
    headless=MODE == "headless",
)
driver.get(PAGE)

serve(lambda: driver.title, driver.quit, f"http://{options.debugger_address}")
