"""The console, in headless Chromium."""

import os
import shutil
import subprocess

import pytest
from selenium import webdriver
from selenium.webdriver import Keys

from tests.harness import eventually, sha256

pytestmark = pytest.mark.skipif(
    not (shutil.which("chromium") and shutil.which("chromedriver")), reason="needs Chromium"
)

MARKUP = '<img src=x onerror="document.title=1"><b>bold</b>'
BIG = 2**63 - 1
OPERATIONS = {"all": ["write", "read", "monitor"], "reader": ["read"], "watcher": ["monitor"]}
CONFIG = """
[tables.notes.columns]
id = "int64"
text = "string"
price = "decimal(2,2)?"
day = "date?"
at = "timestamp?"
[spaces.app]
""" + "".join(
    f'[credentials.{name}]\ntoken_sha256 = "{sha256(name)}"\n'
    f'tables = ["*"]\nspaces = ["app"]\noperations = {operations}\n'
    for name, operations in OPERATIONS.items()
)


class Console:
    def __init__(self, browser, url):
        self.browser, self.url = browser, url

    def find(self, selector):
        found = self.browser.find_elements
        return eventually(
            lambda: [each for each in found("css selector", selector) if each.is_displayed()]
        )[0]

    def shows(self, text):
        script = "return document.body?.innerText ?? ''"
        return eventually(lambda: text in self.browser.execute_script(script), 20)

    def open(self, token, page=""):
        self.browser.get(f"{self.url}/console/icon.svg")
        self.browser.execute_script("sessionStorage.clear()")
        self.browser.get(f"{self.url}/#/{page}")
        self.find("#token").send_keys(token, Keys.ENTER)

    def run(self, sql):
        self.shows("Ctrl+Enter")
        self.find("textarea").clear()
        self.find("textarea").send_keys(sql, Keys.CONTROL, Keys.ENTER)

    def count(self, selector):
        return len(self.browser.find_elements("css selector", selector))


@pytest.fixture(scope="module")
def server(serve_module):
    server = serve_module(CONFIG, workers=0, token="all")
    assert server.write("notes", [{"id": BIG, "text": MARKUP}]).status == 200
    events = '{"event": "signed_up", "refs": {"user": "ada"}}\n' + MARKUP
    assert server.send_events("app", events).status == 200
    return server


@pytest.fixture(scope="module")
def browser():
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    flags += " disable-component-update disable-sync" + " no-sandbox" * (os.geteuid() == 0)
    for flag in flags.split():
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as chrome:
        yield chrome


@pytest.fixture
def console(browser, server):
    yield Console(browser, server.url)
    # Script errors and breaches of the page's policy. Refusals are logged as "network".
    assert [entry for entry in browser.get_log("browser") if entry["source"] != "network"] == []


def test_a_wrong_token_is_asked_for_again(console):
    console.open("wrong")
    console.shows("does not know that token")
    console.find("#token").send_keys("all", Keys.ENTER)
    console.shows("Writer is working")
    console.shows("of 64 slots")
    assert console.count(".gauges svg") == 3


def test_stored_text_stays_text_and_integers_keep_their_digits(console):
    console.open("all", "tables/notes")
    console.shows(MARKUP)
    console.shows(str(BIG))
    assert console.count("main img, main b") == 0


def test_a_space_shows_its_garbage_with_the_reason_and_its_views(console, server):
    console.open("all", "spaces/app")
    console.shows(MARKUP)
    console.shows(server.sql("select error from all_errors", "app")[0]["error"])
    console.find("[aria-label=Views] a").click()
    console.shows("reference")
    console.shows("ada")


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
@pytest.mark.parametrize(
    ("page", "reply"), [("tables/notes", '"written":1'), ("spaces/app", '"appendedLines":1')]
)
def test_the_ready_curl_works(console, page, reply):
    console.open("all", page)
    console.shows("Send one")
    command = console.find("main pre").text
    environment = os.environ | {"ROWGATE_TOKEN": "all"}
    done = subprocess.run(["sh", "-c", command], env=environment, capture_output=True, text=True)
    assert reply in done.stdout


def test_sql_gives_a_table_and_a_chart_or_the_mistake(console):
    console.open("all", "sql")
    console.run(f"select '<b>' || n as name, [{BIG}] as list, n - 1 as n from range(3) t(n)")
    console.shows(f"[{BIG}]")
    assert (console.count("#result tbody tr"), console.count("#result rect")) == (3, 3)
    assert console.count("#result b") == 0
    console.run("select date '2027-01-01' + n::int as day, n from range(600) t(n)")
    console.shows("The first 500 of 600 rows")
    assert console.count("#result polyline") == 1
    console.run("select nonsense")
    assert "nonsense" in console.find("#result [role=alert]").text


@pytest.mark.parametrize(
    ("token", "shown", "lacking"), [("reader", "notes", "monitor"), ("watcher", "Epoch", "read")]
)
def test_a_narrow_token_sees_its_part(console, token, shown, lacking):
    console.open(token)
    console.shows(shown)
    console.shows(f"lacks the {lacking} operation")


def test_a_phone_needs_no_sideways_scrolling(console):
    phone = {"width": 360, "height": 740, "deviceScaleFactor": 1, "mobile": False}
    console.browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", phone)
    console.open("all", "tables/notes")
    console.shows(str(BIG))
    assert console.browser.execute_script("return document.documentElement.scrollWidth") <= 360
