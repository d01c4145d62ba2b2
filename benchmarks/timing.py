"""Time one feature on several inputs, each in a process of its own. Both environments use this."""

import json
import os
import sys
import time


def main(features):
    """PROGRAM FEATURE PATH... A feature imports its library and returns a function from a path to the call to time."""
    prepare = features[sys.argv[1]]()
    for path in sys.argv[2:]:
        reader, writer = os.pipe()
        if not (child := os.fork()):
            prepare(sys.argv[2])()  # compiles or loads whatever a first call does
            call, times = prepare(path), []
            while not times or (sum(times) < 0.3 and len(times) < 20):
                started = time.perf_counter()
                call()
                times.append(time.perf_counter() - started)
            os.write(writer, repr(min(times)).encode())
            os._exit(0)
        os.close(writer)
        memory = os.wait4(child, 0)[2].ru_maxrss * 1024
        print(json.dumps({"seconds": float(os.read(reader, 99)), "memory": memory}), flush=True)
