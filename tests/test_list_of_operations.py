"""The manual's list of what traces is the table of operations."""

import re

import numpy as np
import pytest

from tools import list_operations


@pytest.mark.skipif(not hasattr(np, "matvec"), reason="an older NumPy lacks some of the names")
def test_the_page_is_current():
    page = list_operations.PAGE.read_text(encoding="utf-8")
    assert page == list_operations.current_page(), "run python -m tools.list_operations"


def test_it_has_only_what_users_call():
    words = set(re.findall(r"\w+", list_operations.table()))
    assert {"interp", "log_ndtr", "one_hot", "norm", "accumulate", "sliding_window_view"} <= words
    assert not {"scan", "call", "weight", "loss", "recur", "normal_hazard"} & words
