"""Serve the demo API on loopback. The first line printed is its URL."""

import argparse
import sys
import threading
from contextlib import suppress

from nbflow.demo.server import DemoServer
from nbflow.model.errors import NbflowError
from nbflow.model.times import seconds
from nbflow.project.rate_budgets import per_second


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m nbflow.demo", description=__doc__)
    parser.add_argument("--port", type=int, default=0, help="0, the default, picks a free one")
    parser.add_argument("--latency", default="0", help="the delay of each reply, like 50ms")
    parser.add_argument("--rate", help="answer 429 above this rate, like 100/s")
    parser.add_argument("--faults", type=float, default=0, help="the share of requests that fail, like 0.1")
    parser.add_argument("--seed", type=int, default=0, help="decides which requests fail")
    parser.add_argument("--until-eof", action="store_true", help="end when standard input closes")
    options = parser.parse_args()
    if not 0 <= options.faults <= 1:
        parser.error("--faults is a share between 0 and 1, like 0.1.")
    try:
        latency, rate = seconds(options.latency), None if options.rate is None else per_second(options.rate)
        server = DemoServer(options.port, latency=latency, rate=rate, faults=options.faults, seed=options.seed)
    except NbflowError as error:
        parser.error(str(error))
    except (OSError, OverflowError) as error:
        parser.error(f"Can't listen on port {options.port}: {error}. Use --port 0 for a free one.")
    print(server.url, flush=True)
    with suppress(KeyboardInterrupt):
        if options.until_eof:
            threading.Thread(target=server.serve_forever, daemon=True).start()
            sys.stdin.read()
        else:
            server.serve_forever()


if __name__ == "__main__":
    main()
