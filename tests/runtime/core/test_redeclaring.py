"""Running a notebook's cell again, and names that mean nothing special to the runtime."""

import dataclasses

import pytest

import tapewatch.runtime as tw
from tapewatch.runtime.errors import AlreadyExistsError


def slope(function):
    x = tw.constant(1.0)
    with tw.GradientTape() as tape:
        tape.watch(x)
        y = function(x)
    return float(y), float(tape.gradient(y, x))


def test_an_op_its_kernel_and_its_rule_can_each_be_replaced_as_the_error_says(new_op):
    first = new_op("Edited", kernel=lambda x: 2 * x, vjp=lambda op, g: 2 * g)
    assert slope(first) == (2, 2)
    edited = dataclasses.replace(first.definition, kernel=lambda x: 3 * x, vjp=lambda op, g: 3 * g)
    for declare, expected in [
        (lambda **how: tw.register_op(edited, **how), (3, 3)),
        (lambda **how: tw.register_kernel("Edited", lambda x: 4 * x, **how), (4, 3)),
        (lambda **how: tw.RegisterGradient("Edited", **how)(lambda op, g: 5 * g), (4, 5)),
    ]:
        with pytest.raises(AlreadyExistsError, match="replace=True"):
            declare()
        declare(replace=True)
        assert slope(tw.registered_ops()["Edited"]) == expected


def test_what_is_built_in_cannot_be_replaced():
    with pytest.raises(AlreadyExistsError, match="built in"):
        tw.register_op(tw.OpDef(name="Exp", inputs={"x": "T"}, infer=lambda x: x), replace=True)
    with pytest.raises(AlreadyExistsError, match="built in"):
        tw.register_kernel("Exp", lambda x: x, replace=True)
    with pytest.raises(AlreadyExistsError, match="already exists"):
        tw.RegisterGradient("Exp", replace=True)(lambda op, g: g)


def test_a_custom_device_can_replace_one_of_the_same_name(registry):
    class Device(tw.devices.CustomDevice):
        copy_to = copy_from = execute = None
        closed = False

        def close(self):
            self.closed = True

    name = "/job:localhost/replica:0/task:0/device:MINE:0"
    with tw.Context(registry) as context:
        tw.devices.register(first := Device(name))
        with pytest.raises(AlreadyExistsError, match="replace=True"):
            tw.devices.register(Device(name))
        tw.devices.register(second := Device(name), replace=True)
        assert [each.label for each in context.devices] == ["CPU:0", "MINE:0"]
    assert (first.closed, second.closed) == (True, False)


@pytest.mark.parametrize("name", ["groups", "variable", "state"])
def test_an_attribute_of_a_users_op_may_have_any_name(new_op, name):
    op = new_op("Named", attrs={name: 2}, multiple=True, kernel=lambda x, **attrs: [x * attrs[name]])
    with tw.debugging.NumericsWatch() as watch:
        assert float(op(1.5)[0]) == 3
    assert watch.step == 1
