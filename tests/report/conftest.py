"""Browsers for the tests of the pages. They open local files only, with background networking off."""

import itertools
import json
import shutil
import subprocess
import time

import pytest

CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
]
FIREFOX_PREFERENCES = {
    "network.dns.disabled": True,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "network.trr.mode": 5,
    "app.normandy.enabled": False,
    "app.update.disabledForTesting": True,
    "datareporting.policy.dataSubmissionEnabled": False,
    "dom.push.connection.enabled": False,
    "browser.download.folderList": 2,
}


def program(*names):
    return next(filter(None, map(shutil.which, names)), None) or pytest.skip(
        f"there is no {names[0]} on PATH"
    )


@pytest.fixture(scope="session")
def chromium():
    playwright = pytest.importorskip("playwright.sync_api")
    path = program("chromium", "chromium-browser", "google-chrome")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=path, args=CHROMIUM_FLAGS)


class Tab:
    """What the tests do in either browser. A subclass writes ``open``, ``run``, ``click_at`` and ``press``."""

    def click(self, selector):
        """Click where a user would see the element, which fails its purpose if something else covers it."""
        self.click_at(
            *self.run(f"""{{
              const node = document.querySelector({json.dumps(selector)});
              node.scrollIntoView({{ block: "center" }});
              const box = node.getBoundingClientRect();
              [Math.round(box.x + box.width / 2), Math.round(box.y + box.height / 2)];
            }}""")
        )

    def wait(self, condition):
        deadline = time.monotonic() + 60
        while not self.run(f"Boolean({condition})"):
            assert time.monotonic() < deadline, condition
            time.sleep(0.03)


class ChromiumTab(Tab):
    def __init__(self, browser):
        self.browser, self.page, self.faults = browser, None, []

    def open(self, path, width, height):
        self.close()
        self.phone = min(width, height) < 500
        size = {"width": width, "height": height}
        self.page = self.browser.new_page(
            offline=True, viewport=size, is_mobile=self.phone, has_touch=self.phone
        )
        self.page.on("pageerror", lambda error: self.faults.append(error))
        self.page.goto(path.as_uri())

    def run(self, script):
        return self.page.evaluate("script => (0, eval)(script)", script)

    def click_at(self, x, y):
        (self.page.touchscreen.tap if self.phone else self.page.mouse.click)(x, y)

    def press(self, key):
        self.page.keyboard.press(key)

    def close(self):
        if self.page:
            self.page.close()


def plain(remote):
    """Return a value of WebDriver BiDi as Python's."""
    if remote["type"] == "array":
        return [plain(item) for item in remote["value"]]
    if remote["type"] == "object":
        return {key: plain(item) for key, item in remote["value"]}
    return float(remote["value"]) if remote["type"] == "number" else remote.get("value")


class FirefoxTab(Tab):
    """Stock Firefox, which Playwright cannot drive, through the WebDriver BiDi protocol that it has built in."""

    def __init__(self, socket):
        self.socket, self.numbers, self.faults = socket, itertools.count(), []
        self.send("session.new", capabilities={})
        self.send("session.subscribe", events=["log.entryAdded"])
        self.context = self.send("browsingContext.create", type="tab")["context"]

    def send(self, method, **params):
        number = next(self.numbers)
        self.socket.send(json.dumps({"id": number, "method": method, "params": params}))
        while (message := json.loads(self.socket.recv())).get("id") != number:
            if message["params"].get("type") == "javascript":
                self.faults.append(message["params"]["text"])
        assert message["type"] == "success", message
        return message["result"]

    def open(self, path, width, height):
        self.send(
            "browsingContext.setViewport", context=self.context, viewport={"width": width, "height": height}
        )
        self.send("browsingContext.navigate", context=self.context, url=path.as_uri(), wait="complete")
        self.send("browsingContext.activate", context=self.context)

    def run(self, script):
        expression = f"{{ {script} }}"  # not through eval, which the pages' security policy forbids
        reply = self.send(
            "script.evaluate", expression=expression, target={"context": self.context}, awaitPromise=False
        )
        assert reply["type"] == "success", reply
        return plain(reply["result"])

    def act(self, kind, *actions):
        self.send(
            "input.performActions",
            context=self.context,
            actions=[{"type": kind, "id": kind, "actions": actions}],
        )

    def click_at(self, x, y):
        clicks = ({"type": step, "button": 0} for step in ("pointerDown", "pointerUp"))
        self.act("pointer", {"type": "pointerMove", "x": x, "y": y}, *clicks)

    def press(self, key):
        value = {"ArrowRight": "\ue014", "Tab": "\ue004", "Escape": "\ue00c"}.get(key, key)
        self.act("key", {"type": "keyDown", "value": value}, {"type": "keyUp", "value": value})

    def close(self):
        self.send("browsingContext.navigate", context=self.context, url="about:blank", wait="complete")


@pytest.fixture(scope="session")
def firefox(tmp_path_factory):
    websocket = pytest.importorskip("websocket", reason="Firefox is driven through websocket-client")
    path, profile = program("firefox-esr", "firefox"), tmp_path_factory.mktemp("firefox")
    preferences = FIREFOX_PREFERENCES | {"browser.download.dir": str(profile)}
    lines = [f"user_pref({json.dumps(name)}, {json.dumps(value)});" for name, value in preferences.items()]
    (profile / "user.js").write_text("\n".join(lines))
    command = [path, "--headless", "--no-remote", "--profile", profile, "--remote-debugging-port", "0"]
    log, deadline = profile / "log.txt", time.monotonic() + 120
    with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output) as process:
        try:
            while not (found := [word for word in log.read_text().split() if word.startswith("ws://")]):
                assert process.poll() is None and time.monotonic() < deadline, log.read_text()
                time.sleep(0.1)
            socket = websocket.create_connection(
                f"{found[0]}/session", 120, suppress_origin=True, http_no_proxy=["*"]
            )
            yield FirefoxTab(socket)
            socket.close()
        finally:
            process.terminate()


@pytest.fixture(params=["chromium", "firefox"])
def tab(request):
    browser = request.getfixturevalue(request.param)
    tab = browser if request.param == "firefox" else ChromiumTab(browser)
    tab.faults.clear()
    yield tab
    tab.close()
    assert not tab.faults
