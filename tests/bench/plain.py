"""Runs a command, and prints the seconds and the processor time that it took.

ssh's master connections leave their parent. An RTE's time has them, so they are counted here too.
"""

import os
import subprocess
import sys
import time

from troupe_rte.engine.process import linux

linux.prctl(linux.PR_SET_CHILD_SUBREAPER, 1)
began = time.monotonic()
done = subprocess.run(sys.argv[1:], stdin=subprocess.DEVNULL, capture_output=True, text=True)
seconds = time.monotonic() - began
linux.kill_descendants()
assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
print(seconds, sum(os.times()[2:4]))
