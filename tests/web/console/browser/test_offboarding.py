"""Tests that an admin's removal or demotion revokes or transfers the secrets they created."""

import pytest

from edgeface.storage.console import tokens
from tests.web.console.harness import PASSWORD, create_invitation_link
from tests.web.harness import HttpFormClient, extract_secret, get_url_path

pytestmark = pytest.mark.slow


def create_secrets(live_site, name):
    """Add the admin `name`, and return a password link, token, invitation link and PIN by them."""
    live_site.add_admin(name)
    client = live_site.create_client(name)
    return (
        get_url_path(extract_secret(client.submit("/admins", "/link", admin="Ada"))),
        extract_secret(client.submit("/tokens", "/tokens", name=name, scopes="doors:read")),
        create_invitation_link(client, name=f"Guest of {name}"),
        extract_secret(
            client.submit("/deliveries", "/deliveries", name=f"Parcel of {name}", doors="Front")
        ),
    )


def test_removal_revokes_links_tokens_invitations_and_pins(live_site, browser):
    password_link, token, invitation_link, pin = create_secrets(live_site, "Eve")
    live_site.log_in(browser, "Ada", "/admins")
    browser.click_element("details:has([value=Eve]) summary")
    browser.follow_link("Remove…")
    browser.wait_for_text("Parcel of Eve")
    browser.click_element("#offboard button")
    browser.wait_for_text("Eve can no longer log in")

    client = HttpFormClient(live_site.console.address.port)
    assert client.open(password_link, {"password": "x" * 12, "again": "x" * 12}).status == 404
    assert client.send("/api/v1/doors", Authorization=f"Bearer {token}").status == 401
    assert client.open(invitation_link).status == 404
    live_site.wait_for_sync()
    assert live_site.present_credential(pin=pin).action == "deny"
    client.log_in(PASSWORD, "Ada")


def test_demotion_with_successor_transfers_secrets_except_password_links(live_site, browser):
    password_link, token, invitation_link, pin = create_secrets(live_site, "Max")
    live_site.log_in(browser, "Ada", "/admins")
    browser.click_element("details:has([value=Max]) summary")
    browser.follow_link("Make a viewer…")
    browser.click_element("[name=successor] [value=Bea]")
    browser.click_element("#offboard button")
    browser.wait_for_text("now belong to Bea")

    client = HttpFormClient(live_site.console.address.port)
    assert client.open(password_link).status == 404
    assert client.open(invitation_link).status == 200
    assert tokens.authenticate_token(live_site.db, token).created_by == "console:Bea"
    assert "Parcel of Max" in live_site.create_client().open("/admins/remove?admin=Bea").text
    live_site.wait_for_sync()
    assert live_site.present_credential(pin=pin).action == "unlock"


def test_token_secret_disappears_when_another_admin_revokes_it(live_site, browser):
    live_site.log_in(browser, "Ada", "/tokens")
    browser.click_element("#add summary")
    browser.fill_fields(name="Shop")
    browser.click_element("[value='doors:read']")
    browser.click_element("#add button")
    browser.wait_for_text("The new token")
    token_id = tokens.require_token(live_site.db, "Shop").id
    live_site.create_client("Bea").submit("/tokens", f"/tokens/{token_id}/revoke")
    browser.wait_for_removal("The new token")
    browser.refresh()
    assert "edgeface_" not in browser.page_source
