"""Device names."""

import dataclasses
import re
from typing import Self

from ..errors import InvalidArgumentError

_NAME = re.compile(
    r"(/job:(?P<job>[A-Za-z][A-Za-z0-9_]{0,99}))?(/replica:(?P<replica>[0-9]{1,9}))?(/task:(?P<task>[0-9]{1,9}))?"
    r"((^|/)(device:)?(?P<device_type>[A-Za-z_]{1,100})(:((?P<device_index>[0-9]{1,9})|\*))?)?"
)


@dataclasses.dataclass(frozen=True)
class DeviceSpec:
    """`/job:localhost/replica:0/task:0/device:CPU:0`, of which any part may be left open."""

    job: str | None = None
    replica: int | None = None
    task: int | None = None
    device_type: str | None = None
    device_index: int | None = None

    @classmethod
    def from_string(cls, spec: str) -> Self:
        """Also takes the short forms `CPU:0` and `/cpu:0`."""
        match = _NAME.fullmatch(spec) if isinstance(spec, str) else None
        if match is None:
            raise InvalidArgumentError(f"{spec!r} is not a device name such as 'CPU:0'")
        replica, task, index = (
            int(match[part]) if match[part] else None for part in ("replica", "task", "device_index")
        )
        return cls(match["job"], replica, task, match["device_type"] and match["device_type"].upper(), index)

    def to_string(self) -> str:
        index = "*" if self.device_index is None else self.device_index
        device = self.device_type and f"{self.device_type}:{index}"
        parts = {"job": self.job, "replica": self.replica, "task": self.task, "device": device}
        return "".join(f"/{key}:{value}" for key, value in parts.items() if value is not None)

    def make_merged_spec(self, dev: "DeviceSpec") -> Self:
        """This one, with each part that `dev` gives taken from there."""
        return dataclasses.replace(
            self, **{k: v for k, v in dataclasses.asdict(dev).items() if v is not None}
        )

    def __str__(self) -> str:
        return self.to_string()


def short_name(name: str) -> str:
    """`CPU:0`, the label under which a device is measured, from any form of its name."""
    spec = DeviceSpec.from_string(name)
    if spec.device_type is None:
        raise InvalidArgumentError(f"{name!r} is not a device name such as 'CPU:0'")
    return f"{spec.device_type}:{spec.device_index or 0}"
