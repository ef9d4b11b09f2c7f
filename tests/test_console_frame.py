"""What all pages of the console share, in a real browser."""

from console_rig import check_page, report
from playwright.sync_api import expect


def test_a_page_follows_the_fleet_and_says_when_the_broker_is_away(console, tab, mosquitto):
    tab.goto("/nodes")
    report(console, "gate")
    expect(tab.get_by_role("heading", name="gate")).to_be_visible()
    check_page(tab)

    mosquitto.stop()
    expect(tab.get_by_role("alert").filter(has_text="The broker is away")).to_be_visible()
    expect(tab.get_by_role("heading", name="gate")).to_be_visible()
    mosquitto.start()
    expect(tab.get_by_text("The broker is away")).to_have_count(0)
    expect(tab.get_by_role("heading", name="gate")).to_have_count(0)
