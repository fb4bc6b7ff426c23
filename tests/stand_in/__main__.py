"""Runs a program under the stand-in: `python -m stand_in SETUP (SCRIPT | -m MODULE) [ARGUMENT ...]`."""

import runpy
import sys

import stand_in

_, setup, *sys.argv = sys.argv
stand_in.build()
with stand_in.use(setup):
    if sys.argv[0] == "-m":
        del sys.argv[0]
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    else:
        runpy.run_path(sys.argv[0], run_name="__main__")
