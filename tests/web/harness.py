"""Test clients for the pages: an HTTP client that submits forms, and a mobile browser."""

import contextlib
import html
import http.client
import re
from html.parser import HTMLParser
from urllib.parse import urlencode, urlsplit

from selenium import webdriver
from selenium.common.exceptions import StaleElementReferenceException, WebDriverException
from selenium.webdriver.common.by import By
from werkzeug.datastructures import FileStorage
from werkzeug.test import encode_multipart

from tests.service.harness import wait_until


class HtmlFormParser(HTMLParser):
    """Collects the field values that a browser would submit, by form action URL."""

    def __init__(self, page_html):
        super().__init__()
        self.fields, self._current_form, self._select_name = {}, {}, None
        self.feed(page_html)

    def handle_starttag(self, tag, attributes):
        attribute_values = dict(attributes)
        is_unchecked = (
            attribute_values.get("type") in ("checkbox", "radio")
            and "checked" not in attribute_values
        )
        if tag == "form":
            self._current_form = self.fields[attribute_values.get("action", "")] = {}
        elif tag == "select":
            self._select_name = None if "disabled" in attribute_values else attribute_values["name"]
        elif tag == "option" and self._select_name:
            if "selected" in attribute_values or self._select_name not in self._current_form:
                self._current_form[self._select_name] = [attribute_values["value"]]
        elif (
            tag == "input"
            and "name" in attribute_values
            and not is_unchecked
            and "disabled" not in attribute_values
        ):
            self._current_form.setdefault(attribute_values["name"], []).append(
                attribute_values.get("value", "")
            )


class HttpFormClient:
    """An HTTP client with cookies, for a server on a loopback `port`."""

    def __init__(self, port, ssl_context=None):
        self._port, self._ssl_context, self.cookies = port, ssl_context, {}

    def send(self, path, form=None, **headers):
        """Send a GET, or a POST of `form`, which may contain files. Redirects are not followed."""
        address = "127.0.0.1", self._port
        if self._ssl_context:
            connection = http.client.HTTPSConnection(
                *address, timeout=180, context=self._ssl_context
            )
        else:
            connection = http.client.HTTPConnection(*address, timeout=180)
        body, content_type = urlencode(form or {}, doseq=True), "application/x-www-form-urlencoded"
        if any(isinstance(value, FileStorage) for value in (form or {}).values()):
            boundary, body = encode_multipart(form)
            content_type = f"multipart/form-data; boundary={boundary}"
        cookies = "; ".join(f"{name}={value}" for name, value in self.cookies.items())
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        with contextlib.closing(connection):
            method = "GET" if form is None else "POST"
            connection.request(
                method, path, body, headers | {"Cookie": cookies, "Content-Type": content_type}
            )
            response = connection.getresponse()
            response.content = response.read()
        if set_cookie := response.headers["Set-Cookie"]:
            self.last_set_cookie_header = set_cookie
            self.cookies.update([set_cookie.partition(";")[0].split("=")])
        response.path, response.text = path, response.content.decode(errors="replace")
        response.visible_text = " ".join(
            html.unescape(
                re.sub("</?b(di)?>|(<[^>]*>)", lambda match: " " if match[2] else "", response.text)
            ).split()
        )
        return response

    def open(self, path, form=None, **headers):
        """Send a request, and follow redirects."""
        response = self.send(re.sub("^https?://[^/]*", "", path), form, **headers)
        return self.open(response.headers["Location"]) if response.status == 303 else response

    def submit(self, page, action_suffix, **field_values):
        """Submit the form in `page` (a path or a response) whose action ends in `action_suffix`."""
        page = self.open(page) if isinstance(page, str) else page
        forms = HtmlFormParser(page.text).fields
        action = next(action for action in forms if action.endswith(action_suffix))
        referer = f"http://127.0.0.1:{self._port}{page.path}"
        return self.open(action or page.path, forms[action] | field_values, Referer=referer)

    def log_in(self, password, name=""):
        """Log in, store the CSRF token field in `token`, and return this client."""
        home_page = self.open("/login", {"name": name, "password": password})
        self.token = HtmlFormParser(home_page.text).fields["/logout"]
        return self


def extract_secret(page):
    """Return the link, token or PIN that `page` displays."""
    return html.unescape(re.search('id="secret">(.*?)<', page.text)[1])


def get_url_path(url):
    """Return the path component of `url`."""
    return urlsplit(url).path


class MobileBrowser(webdriver.Chrome):
    """Chromium with a phone-sized viewport."""

    def find_by_selector(self, selector):
        return self.find_element(By.CSS_SELECTOR, selector)

    def click_element(self, selector, by=By.CSS_SELECTOR):
        """Click an element, after resetting the double-tap protection of page.js."""
        setup_script = "sessionStorage.clear(); arguments[0].scrollIntoView({block: 'center'})"

        def try_click():
            element = self.find_element(by, selector)
            with contextlib.suppress(StaleElementReferenceException):  # replaced by a poll
                self.execute_script(setup_script, element)
                element.click()
                return True

        wait_until(try_click)

    def follow_link(self, text):
        self.click_element(text, By.PARTIAL_LINK_TEXT)

    def confirm_action(self, details_selector):
        """Expand a collapsed form, and submit it."""
        self.click_element(f"{details_selector} summary")
        self.click_element(f"{details_selector} button")

    def fill_fields(self, **values):
        for name, value in values.items():
            self.execute_script(
                "arguments[0].value = arguments[1]", self.find_by_selector(f"[name={name}]"), value
            )

    def wait_for_text(self, text, timeout_seconds=40, selector="main"):
        """Wait until `text` is visible, and assert that the page does not overflow horizontally."""

        def has_text():
            try:
                return text in self.find_by_selector(selector).text
            except WebDriverException:  # the next page is loading
                return False

        try:
            wait_until(has_text, timeout_seconds, poll_interval_seconds=0.1)
        except AssertionError:
            raise AssertionError(
                f"{text!r} is not in {self.find_by_selector(selector).text!r}"
            ) from None
        assert self.execute_script("return document.documentElement.scrollWidth <= innerWidth")

    def get_main_text(self):
        return self.find_by_selector("main").text

    def wait_for_removal(self, text):
        """Wait until the open page, without being reloaded, no longer shows `text`."""
        wait_until(lambda: text not in self.get_main_text(), poll_interval_seconds=0.1)

    def set_viewport(self, width, height):
        metrics = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)

    def get_script_errors(self):
        return [
            log_entry for log_entry in self.get_log("browser") if log_entry["source"] != "network"
        ]


def start_mobile_browser(chromium, chromedriver, profile_directory):
    """Start headless Chromium, which resolves no host other than 127.0.0.1."""
    options = webdriver.ChromeOptions()
    options.binary_location = str(chromium)
    for argument in (
        "--headless=new",
        "--no-sandbox",
        "--disable-dev-shm-usage",
        "--no-proxy-server",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        f"--user-data-dir={profile_directory}",
    ):
        options.add_argument(argument)
    metrics = {"width": 360, "height": 740, "pixelRatio": 1, "mobile": False}
    options.add_experimental_option("mobileEmulation", {"deviceMetrics": metrics})
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    browser = MobileBrowser(options, webdriver.ChromeService(str(chromedriver)))
    browser.implicitly_wait(20)
    return browser
