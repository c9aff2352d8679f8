import pytest

from support import public_api


@pytest.fixture(scope="module")
def current():
    return public_api.current()


def test_nothing_that_users_rely_on_has_gone_or_changed(current):
    assert public_api.broken(public_api.recorded(), current) == []


def test_everything_public_is_on_record(current):
    assert public_api.promised(current) == public_api.recorded(), (
        "run `make docs`, or make the new name private"
    )


def test_the_manual_mentions_whatever_a_module_offers(current):
    assert public_api.unmentioned(public_api.in_modules(current)) == []


def test_a_sampler_may_gain_limits_but_lose_none():
    old = {"/x": "sampler x{} up to 1 5"}
    assert public_api.broken(old, {"/x": "sampler x{} up to 1 2 5"}) == []
    assert public_api.broken(old, {"/x": "sampler x{} up to 1 2 6"}) == ["/x"]


@pytest.mark.parametrize(
    ("old", "new", "fine"),
    [
        ("a, b=", "a, b=, c=", True),
        ("a, b", "a, b=", True),
        ("a, *, b=", "a, b=", True),
        ("a, b=", "a, b", False),
        ("a, b=", "a, c=, b=", False),
        ("a, b=", "a, *, b=", False),
        ("a", "x", False),
        ("a", "a, *, b", False),
        ("a, **rest", "a", False),
        ("counter x_total{op}", "counter x_total{op,device}", False),
    ],
)
def test_the_check_tells_an_addition_from_a_break(old, new, fine):
    assert public_api.accepts(new, old) is fine
    assert public_api.broken({"f": old}, {}) == ["f"]
