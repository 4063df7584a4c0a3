"""Drives headless Chromium through its DevTools pipe. No name resolves in it, so it reaches nothing but 127.0.0.1."""

import base64
import contextlib
import json
import os
import select
import subprocess
import time

from jobs import TIMEOUT

FLAGS = [
    "--headless",
    "--no-sandbox",
    "--disable-gpu",
    "--hide-scrollbars",
    "--disable-dev-shm-usage",
    "--disable-background-networking",
    "--disable-component-update",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--remote-debugging-pipe",
]


class Browser:
    def __init__(self, process):
        self.process, self.unread, self.calls, self.session = process, b"", 0, {}
        self.requests, self.errors = [], []
        target = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", **target, flatten=True)
        for domain in ("Network", "Runtime", "Log"):
            self.call(f"{domain}.enable")

    def receive(self):
        while b"\0" not in self.unread:
            assert select.select([self.process.stdout], [], [], TIMEOUT)[0], "Chromium does not answer"
            more = os.read(self.process.stdout.fileno(), 1 << 20)
            assert more, "Chromium has ended"
            self.unread += more
        message, _, self.unread = self.unread.partition(b"\0")
        return json.loads(message)

    def call(self, method, **params):
        self.calls += 1
        self.process.stdin.write(json.dumps(dict(id=self.calls, method=method, params=params) | self.session).encode())
        self.process.stdin.write(b"\0")
        while (message := self.receive()).get("id") != self.calls:
            kind, about = message.get("method"), message.get("params")
            if kind == "Network.requestWillBeSent":
                self.requests.append(about["request"]["url"])
            if kind == "Runtime.exceptionThrown" or (
                kind == "Log.entryAdded" and about["entry"]["source"] != "network"
            ):
                self.errors.append(about)
        assert "result" in message, message
        return message["result"]

    def value(self, expression):
        return self.call("Runtime.evaluate", expression=expression, returnByValue=True)["result"].get("value")

    def wait_for(self, expression):
        deadline = time.monotonic() + TIMEOUT
        while not self.value(f"Boolean({expression})"):
            assert time.monotonic() < deadline and not self.errors, (expression, self.errors)
            time.sleep(0.1)

    def open(self, url, width=1200):
        self.requests, self.errors = [], []
        self.call("Emulation.setDeviceMetricsOverride", width=width, height=600, deviceScaleFactor=1, mobile=False)
        self.call("Page.navigate", url=url)
        self.wait_for(f"location.href === {json.dumps(url)} && document.readyState === 'complete'")

    def texts(self, selector):
        return self.value(f"[...document.querySelectorAll({json.dumps(selector)})].map((node) => node.textContent)")

    def screenshot(self, path):
        size = self.call("Page.getLayoutMetrics")["cssContentSize"]
        picture = self.call("Page.captureScreenshot", captureBeyondViewport=True, clip=size | {"scale": 1})
        path.write_bytes(base64.b64decode(picture["data"]))


@contextlib.contextmanager
def started(profile):
    command = ["sh", "-c", 'exec chromium "$@" 3<&0 4>&1 >/dev/null 2>&1', "sh", *FLAGS, f"--user-data-dir={profile}"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as process:
        try:
            yield Browser(process)
        finally:
            process.terminate()
