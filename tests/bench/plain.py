"""A wrapper that runs a command, and prints the elapsed seconds and the CPU seconds of it and all its descendants.

ssh's master connections detach from their parent. Troupe's CPU time includes them, so for a fair comparison this
process becomes a subreaper and counts them too.
"""

import os
import subprocess
import sys
import time

from troupe_engine.process import linux

linux.prctl(linux.PR_SET_CHILD_SUBREAPER, 1)
began = time.monotonic()
done = subprocess.run(sys.argv[1:], stdin=subprocess.DEVNULL, capture_output=True, text=True)
seconds = time.monotonic() - began
linux.kill_descendants()
assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
print(seconds, sum(os.times()[2:4]))
