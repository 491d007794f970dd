"""This process's peak resident memory."""

import re
from pathlib import Path


def peak_resident_bytes() -> int:
    # getrusage would include the peak of the parent, from before the exec.
    return int(re.findall(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())[0]) * 1024
