"""The types of the arguments."""

import datetime
import os
from collections.abc import Mapping, Sequence
from typing import TypeAlias

Word: TypeAlias = str | bytes | os.PathLike[str] | os.PathLike[bytes]
Command: TypeAlias = Sequence[Word]

Switch: TypeAlias = bool | None
# A number is seconds for a duration, and bytes for a size.
Value: TypeAlias = Word | float | datetime.timedelta | None
# A mapping's items stand for NAME=VALUE.
Values: TypeAlias = Value | Sequence[Value | Command] | Mapping[str, Value]
