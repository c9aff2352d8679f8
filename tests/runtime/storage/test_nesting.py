"""Structures far deeper than Python's stack get one clear message, wherever they are given."""

import collections

import pytest

import tapewatch.runtime as tw


def holding(member):
    module = tw.Module()
    module.member = member
    module.one = tw.function(lambda: tw.ones([]), input_signature=[])
    return module


def nested(wrap, depth=2000):
    value = tw.Variable(1.0)
    for _ in range(depth):
        value = wrap(value)
    return value


WRAPS = {"lists": lambda inner: [inner], "dicts": lambda inner: {"key": inner}, "modules": holding}
WALKS = {
    "checkpoint": lambda deep: tw.train.Checkpoint(state=deep),
    "checkpoint of a module": lambda deep: tw.train.Checkpoint(model=holding(deep)),
    "variables": lambda deep: holding(deep).variables,
    "saved function": lambda deep: tw.saved_model.save(holding(deep), "memory://deep"),
}
USES = {
    "flatten": tw.nest.flatten,
    "map_structure": lambda deep: tw.nest.map_structure(id, deep),
    "argument": tw.function(lambda deep: 1),
    "signature": lambda deep: tw.function(id, [deep]),
    "loop": lambda deep: tw.while_loop(lambda _: False, lambda x: [x], [deep]),
    "result": lambda deep: tw.function(lambda: deep)(),
}


@pytest.mark.parametrize("wrap", WRAPS)
@pytest.mark.parametrize("walk", WALKS)
def test_members_that_are_too_deep_are_named(walk, wrap):
    with pytest.raises(
        tw.errors.InvalidArgumentError, match=r"^(state|model|member)/.* nested more than 256 deep"
    ):
        WALKS[walk](nested(WRAPS[wrap]))


@pytest.mark.parametrize("wrap", ["lists", "dicts"])
@pytest.mark.parametrize("use", USES)
def test_a_structure_that_is_too_deep_is_refused(use, wrap):
    with pytest.raises(ValueError, match="nested more than 100 deep"):
        USES[use](nested(WRAPS[wrap]))


def test_a_deep_value_does_not_break_the_message_that_refuses_it():
    deep = nested(WRAPS["dicts"])
    with pytest.raises(tw.errors.InvalidArgumentError, match="cannot hold state=deque"):
        tw.train.Checkpoint(state=collections.deque([deep]))
    for arguments in (deep, "memory://deep"), (holding(None), "memory://deep", deep):
        with pytest.raises(tw.errors.InvalidArgumentError, match=r"\{\.\.\.\}"):
            tw.saved_model.save(*arguments)


def test_a_long_chain_of_modules_is_saved_and_restored(tmp_path):
    saved, fresh = nested(holding, 250), nested(holding, 250)
    saved.variables[0].assign(7)
    tw.train.Checkpoint(fresh).restore(tw.train.Checkpoint(saved).write(tmp_path / "chain"))
    assert float(fresh.variables[0]) == 7
