"""Behaves as `magic-trace attach` does, or misbehaves as STAND_IN_FAULT says. It notes what it saw in STAND_IN_LOG."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

fault, arguments = os.environ["STAND_IN_FAULT"], sys.argv[1:]
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
helper = subprocess.Popen(["sleep", "60"], stderr=subprocess.DEVNULL)  # As the real program starts perf.
seen = {"arguments": arguments, "folder": os.getcwd(), "processes": [os.getpid(), helper.pid]}
Path(os.environ["STAND_IN_LOG"]).write_text(json.dumps(seen))
print("stand-in starting", file=sys.stderr, flush=True)
if fault == "no Intel PT":
    print("Intel PT support not found. magic-trace will continue and use sampling instead.", file=sys.stderr)
if fault == "refuse":
    sys.exit("perf_event_paranoid is too high")
if fault == "hang before":
    time.sleep(60)
print("[ Attached. Press Ctrl-C to stop recording. ]", file=sys.stderr, flush=True)
os.close(2)
signal.sigwait([signal.SIGINT])
if fault == "hang after":
    time.sleep(60)
if fault == "bad exit" or signal.sigtimedwait([signal.SIGINT], 0.05):
    sys.exit(3)
seen["map"] = Path(f"/tmp/perf-{arguments[arguments.index('-pid') + 1]}.map").read_text()
Path(os.environ["STAND_IN_LOG"]).write_text(json.dumps(seen))
capture = b"junk" if fault == "junk" else Path(os.environ["STAND_IN_CAPTURE"]).read_bytes()
Path(arguments[arguments.index("-o") + 1]).write_bytes(capture)
