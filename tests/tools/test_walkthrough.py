import re

from tools.walkthrough import PAGE, updated


def test_the_listings_are_what_plan_prints():
    page = PAGE.read_text(encoding="utf-8")
    emptied, listings = re.subn(r"```text\n.*?```", "```text\n```", page, flags=re.DOTALL)
    assert listings == 5
    assert updated(emptied) == page, "run python -m tools.walkthrough"
