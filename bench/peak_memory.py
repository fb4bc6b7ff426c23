"""`python peak_memory.py MODEL` explains all users, and prints the bytes at the peak and in the result.

Linux only: `ru_maxrss` would start at the peak of the parent process.
"""

import re
import sys
from pathlib import Path

import cfrec_fast as cf

if __name__ == "__main__":
    why = cf.Explainer(cf.load(sys.argv[1]), device="cpu").explain()
    (kilobytes,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    print(int(kilobytes) * 1024, why.to_arrow().nbytes)
