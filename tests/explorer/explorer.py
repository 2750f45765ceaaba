"""A browser tab on the explorer, and the steps that tests take in it."""

import contextlib
import csv
import io
import os
import re
from pathlib import Path
from urllib.parse import urlencode, urlsplit

from playwright.sync_api import expect

from demo import ROOT

STATIC = Path(__file__).parents[2] / "host/server/explorer/static"


class Explorer:
    """`faults` gathers what no test may cause: console errors, dialogs, and requests to any but `origins`."""

    def __init__(self, page, demo):
        self.page, self.demo, self.faults = page, demo, []
        self.origins = [demo.url]
        self.dialog = page.get_by_role("dialog")
        self.main = page.get_by_role("main")
        self.tree = page.get_by_role("tree")
        self.editor = page.get_by_role("textbox", name="SQL")
        page.on("pageerror", lambda error: self.faults.append(f"uncaught: {error}"))
        page.on("dialog", self._on_dialog)
        page.on("console", self._on_console)
        page.route(lambda url: not any(url.startswith(f"{own}/") for own in self.origins), self._on_foreign_request)
        if os.environ.get("LIVE_PAGE"):
            page.route(re.compile(re.escape(demo.url) + r"/(\?.*|explorer/[\w.-]+)?$"), self._serve_from_folder)

    def _serve_from_folder(self, route):
        """The program holds the page as it was when it was built. Its headers stay, for the security policy."""
        path = urlsplit(route.request.url).path
        if path == "/":
            route.fulfill(response=route.fetch(), body=(STATIC / "index.html").read_text())
        else:
            route.fulfill(path=STATIC / path.removeprefix("/explorer/"))

    def _on_dialog(self, dialog):
        self.faults.append(f"dialog: {dialog.message}")
        dialog.dismiss()

    def _on_console(self, message):
        # Chromium itself logs each refusal of the API, which the page is there to show.
        refusal = message.text.startswith("Failed to load resource") and ROOT in message.location["url"]
        if message.type == "error" and (not refusal or "status of 5" in message.text):
            self.faults.append(f"console: {message.text} at {message.location['url']}")

    def _on_foreign_request(self, route):
        self.faults.append(f"request: {route.request.url}")
        route.abort()

    def follow_link_of(self, principal):
        self.page.goto(f"{self.demo.url}/#token={self.demo.tokens[principal]}")
        expect(self.page.get_by_role("banner")).to_contain_text(principal)
        self.settle()

    def settle(self):
        """Waits until the tree and the page have the answers to their requests."""
        expect(self.page.get_by_text("Loading…")).to_have_count(0)

    @contextlib.contextmanager
    def redrawing(self):
        """For a step that leads to a page like the present one, which stays for a moment after the address changes."""
        old = self.main.locator("> *").element_handle()
        yield
        old.wait_for_element_state("hidden")
        self.settle()

    def enter_token(self, token):
        self.page.get_by_label("Token").fill(token)
        self.page.keyboard.press("Enter")

    def go(self, page, **parameters):
        self.page.goto(f"{self.demo.url}/#/{page}?{urlencode(parameters)}")

    def open(self, name, tab="", kind="table"):
        self.go("object", kind=kind, name=name, tab=tab)

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def heading(self, name):
        return self.main.get_by_role("heading", name=name, exact=True)

    def branch(self, label):
        return self.tree.get_by_role("treeitem", name=label, exact=True)

    def choose_tab(self, name):
        self.page.get_by_role("tab", name=name).click()

    def rows(self, table):
        return self.page.get_by_role("table", name=table).locator("tbody tr:visible")

    def cells(self, table):
        expect(self.rows(table).first).to_be_visible()
        return [row.locator("td").all_text_contents() for row in self.rows(table).all()]

    def run(self, sql):
        self.page.get_by_role("link", name="SQL", exact=True).click()
        self.editor.fill(sql)
        self.editor.press("Control+Enter")

    def edit(self, item):
        self.page.locator(".menu > summary").click()
        self.button(item).click()

    def control(self, label):
        return self.dialog.locator(f".field > span:text-is('{label}') + *")

    def fill(self, values):
        """Sets the fields of the dialog, by their labels."""
        for label, value in values.items():
            if self.control(label).evaluate("control => control.localName") == "select":
                self.control(label).select_option(label=value)
            else:
                self.control(label).fill(value)

    def review(self):
        """Gives the SQL that the dialog offers to run."""
        self.button("Review").click()
        expect(self.button("Apply").or_(self.dialog.get_by_role("alert"))).to_be_visible()
        assert self.dialog.get_by_role("alert").all_text_contents() == []
        return self.dialog.locator("pre").text_content()

    def apply(self):
        with self.redrawing():
            self.button("Apply").click()
        expect(self.dialog).to_have_count(0)

    def download(self):
        with self.page.expect_download() as download:
            self.button("Download CSV").click()
        return list(csv.reader(io.StringIO(download.value.path().read_bytes().decode("utf-8-sig"), newline="")))

    def photograph(self, name):
        """Saves a screenshot, if `SCREENSHOTS` names a folder."""
        if folder := os.environ.get("SCREENSHOTS"):
            self.settle()
            self.page.mouse.move(0, 0)
            self.page.screenshot(path=Path(folder) / f"{name}.png")
