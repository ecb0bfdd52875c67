"""SeleniumBase in UC mode. Modes: headless; xvfb (a window, on a display that SeleniumBase starts)."""

import contextlib
import os
import shutil
import sys
import tempfile
from pathlib import Path

from common import CHROMIUM, FLAGS, MODE, PAGE, PROFILE, serve

# From its import on, SeleniumBase keeps lock files in the working directory.
workplace = tempfile.mkdtemp(dir=Path.home())
os.chdir(workplace)
os.environ.update(SE_OFFLINE="true", SE_AVOID_STATS="true")
# An optional part of PyAutoGUI, which ends the program where tkinter is missing.
sys.modules["mouseinfo"] = None

from seleniumbase import SB
from seleniumbase.core.browser_launcher import override_driver_dir

# It downloads any driver that it does not find, and patches uc_driver in place.
for name in ["chromedriver", "uc_driver"]:
    shutil.copy("/usr/bin/chromedriver", name)
override_driver_dir(workplace)

session = SB(
    uc=True,
    headless=MODE == "headless",
    xvfb=MODE == "xvfb",
    binary_location=CHROMIUM,
    chromium_arg=",".join(FLAGS),
    user_data_dir=PROFILE,
)
# Not a `with` block, which would close the browser at the end of the input.
stack = contextlib.ExitStack()
sb = stack.enter_context(session)
sb.driver.default_get(PAGE)

serve(lambda: sb.driver.title, stack.close, f"http://{sb.driver.options.debugger_address}")
