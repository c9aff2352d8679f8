"""`python -m benchmarks.backend` plays Prometheus and an OTLP receiver, away from the job's GIL.

It prints its OTLP endpoint. For each line `URL COUNT PERIOD` that it reads, it scrapes the URL that often and then
prints how many pushes it has taken since the line came.
"""

import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.request import ProxyHandler, Request, build_opener

AS_PROMETHEUS_ASKS = {"Accept": "application/openmetrics-text;version=1.0.0", "Accept-Encoding": "gzip"}


def scrape(url: str) -> int:
    with build_opener(ProxyHandler({})).open(Request(url, headers=AS_PROMETHEUS_ASKS)) as response:
        return len(response.read())


class Receiver(BaseHTTPRequestHandler):
    pushes = 0

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        Receiver.pushes += 1
        self.send_response_only(200)
        self.end_headers()


def main() -> None:
    server = HTTPServer(("127.0.0.1", 0), Receiver)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print(f"http://127.0.0.1:{server.server_port}", flush=True)
    for line in sys.stdin:
        url, count, period = line.split()
        began, Receiver.pushes = time.monotonic(), 0
        for index in range(int(count)):
            time.sleep(max(began + (index + 0.25) * float(period) - time.monotonic(), 0))
            scrape(url)
        time.sleep(max(began + int(count) * float(period) - time.monotonic(), 0))
        print(Receiver.pushes, flush=True)


if __name__ == "__main__":
    main()
