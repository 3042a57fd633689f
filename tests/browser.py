"""A real Chromium, driven over its DevTools pipe. It can reach nothing but 127.0.0.1."""

import base64
import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from kindred.model.errors import KindredError
from kindred.sandbox.processes import wait_for

FLAGS = [
    *("--headless", "--remote-debugging-pipe", "--disable-gpu", "--disable-quic", "--no-first-run"),
    *("--hide-scrollbars", "--disable-sync", "--disable-background-networking"),
    "--disable-component-update",
    *("--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"),
    *["--no-sandbox"] * (os.geteuid() == 0),
]


class Browser:
    def __init__(self):
        chromium = shutil.which("chromium") or shutil.which("google-chrome")
        assert chromium, "install Chromium"
        self._profile = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        # Chromium wants the pipe as descriptors 3 and 4, and ends when it closes.
        command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh", chromium]
        command += [*FLAGS, f"--user-data-dir={self._profile.name}", "about:blank"]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._unread, self._calls, self._events, self._tab, self._target = b"", 0, [], {}, None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.communicate(b'{"id":0,"method":"Browser.close"}\0', timeout=60)
        self._profile.cleanup()

    def call(self, method, **params):
        self._calls += 1
        request = {"id": self._calls, "method": method, "params": params, **self._tab}
        self._process.stdin.write(json.dumps(request).encode() + b"\0")
        self._process.stdin.flush()
        while (message := self._read()).get("id") != self._calls:
            self._events.append(message)
        assert "error" not in message, message
        return message["result"]

    def open(self, url, *, width=1240, height=900, scale=1):
        """In a new tab, which replaces the last."""
        self._tab = {}
        if self._target:
            self.call("Target.closeTarget", **self._target)
        self._target = self.call("Target.createTarget", url="about:blank")
        self._tab = self.call("Target.attachToTarget", **self._target, flatten=True)
        for domain in ("Runtime", "Log", "Network"):
            self.call(f"{domain}.enable")
        size = {"width": width, "height": height, "deviceScaleFactor": scale, "mobile": False}
        self.call("Emulation.setDeviceMetricsOverride", **size)
        self.call("Emulation.setFocusEmulationEnabled", enabled=True)
        self._events.clear()
        self.call("Page.navigate", url=url)

    def run(self, expression):
        reply = self.call("Runtime.evaluate", expression=expression, returnByValue=True)
        assert "exceptionDetails" not in reply, reply
        return reply["result"].get("value")

    def each(self, selector, value="one.textContent"):
        return self.run(
            f"[...document.querySelectorAll({json.dumps(selector)})].map(one => {value})"
        )

    def text(self, selector):
        return " ".join(self.each(selector))

    def figures(self):
        return dict(
            self.each(".figure", "[one.children[0].textContent, one.children[1].textContent]")
        )

    def poll(self):
        """A page that follows a server asks it at once, as when its tab is shown again."""
        self.run("document.dispatchEvent(new Event('visibilitychange'))")

    def shows(self, selector, words):
        """At some moment. They may be gone again by the next look."""
        try:
            wait_for(lambda: words in self.text(selector) or self.poll(), words, interval=0.2)
        except KindredError:
            assert words in self.text(selector)

    def broken_words(self, selector):
        """The runs of letters in these elements that the layout has split between lines."""
        return self.run(f"""[...document.querySelectorAll({json.dumps(selector)})]
          .flatMap((one) => {{
            const [texts, found] = [document.createTreeWalker(one, NodeFilter.SHOW_TEXT), []];
            for (let text; (text = texts.nextNode()); ) {{
              for (const word of text.data.matchAll(/[a-z]{{2,20}}/gi)) {{
                const range = new Range();
                range.setStart(text, word.index);
                range.setEnd(text, word.index + word[0].length);
                if (range.getClientRects().length > 1) found.push(word[0]);
              }}
            }}
            return found;
        }})""")

    def click(self, selector, text="", *, times=1):
        """With the mouse, on the first such element whose text starts with `text`."""
        x, y = self.run(f"""{{
            const one = [...document.querySelectorAll({json.dumps(selector)})]
              .find((one) => one.textContent.startsWith({json.dumps(text)}));
            one.scrollIntoView({{block: "nearest"}});
            const at = one.getBoundingClientRect();
            const top = document.elementFromPoint(at.x + at.width / 2, at.y + at.height / 2);
            if (!one.contains(top)) one.scrollIntoView({{block: "center"}});
            const box = one.getBoundingClientRect();
            [box.x + box.width / 2, box.y + box.height / 2];
        }}""")
        for count in range(1, times + 1):
            for kind in ("mouseMoved", "mousePressed", "mouseReleased"):
                where = {"x": x, "y": y, "button": "left", "clickCount": count}
                self.call("Input.dispatchMouseEvent", type=kind, **where)

    def type(self, text):
        self.call("Input.insertText", text=text)

    def screenshot(self, path, *, height=None):
        size = self.call("Page.getLayoutMetrics")["cssContentSize"]
        clip = {**size, "height": height or size["height"], "scale": 1}
        shot = self.call("Page.captureScreenshot", clip=clip, captureBeyondViewport=True)
        Path(path).write_bytes(base64.b64decode(shot["data"]))

    def requests(self):
        return [event["request"]["url"] for event in self._of("Network.requestWillBeSent")]

    def statuses(self):
        return [event["response"]["status"] for event in self._of("Network.responseReceived")]

    def complaints(self):
        """Exceptions, refusals by the security policy and failed requests."""
        logged = [event["entry"]["text"] for event in self._of("Log.entryAdded")]
        return logged + self._of("Runtime.exceptionThrown")

    def _of(self, method):
        self.run("0")
        return [event["params"] for event in self._events if event.get("method") == method]

    def _read(self):
        while b"\0" not in self._unread:
            chunk = self._process.stdout.read1(1 << 20)
            assert chunk, "Chromium ended"
            self._unread += chunk
        message, _, self._unread = self._unread.partition(b"\0")
        return json.loads(message)
