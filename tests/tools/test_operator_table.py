from tools.operator_table import PAGE, updated


def test_the_manual_lists_exactly_the_defined_operators():
    page = PAGE.read_text(encoding="utf-8")
    assert updated(page) == page, "run python -m tools.operator_table"


def test_a_stale_table_is_replaced():
    page = PAGE.read_text(encoding="utf-8")
    assert updated(page.replace("`Abs` ", "")) == page
