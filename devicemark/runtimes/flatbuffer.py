"""As much of the FlatBuffers format as a .pte or a TFLite graph needs. Fields are numbered as in the schema."""

import mmap
import struct
from dataclasses import dataclass

Bytes = mmap.mmap | memoryview


@dataclass(frozen=True)
class Table:
    data: Bytes
    at: int

    @classmethod
    def pointed_to(cls, data: Bytes, pointer: int) -> "Table":
        return cls(data, pointer + number_at(data, pointer, "I"))

    def has(self, field: int) -> bool:
        return bool(self._place(field))

    def number(self, field: int, layout: str) -> int:
        place = self._place(field)
        return number_at(self.data, place, layout) if place else 0

    def table(self, field: int) -> "Table":
        return self.pointed_to(self.data, self._place(field))

    def numbers(self, field: int, layout: str) -> list[int]:
        return [number_at(self.data, place, layout) for place in self.places(field, struct.calcsize(layout))]

    def tables(self, field: int) -> list["Table"]:
        return [self.pointed_to(self.data, place) for place in self.places(field, 4)]

    def text(self, field: int) -> str:
        return bytes(self.numbers(field, "B")).decode()

    def places(self, field: int, width: int) -> range:
        """Where each element of a vector is."""
        if not self._place(field):
            return range(0)
        start = self.table(field).at + 4
        return range(start, start + width * number_at(self.data, start - 4, "I"), width)

    def _place(self, field: int) -> int:
        """0 for a field that was left at its default."""
        index = self.at - number_at(self.data, self.at, "i")
        entry = 4 + 2 * field
        offset = number_at(self.data, index + entry, "H") if entry < number_at(self.data, index, "H") else 0
        return offset and self.at + offset


def number_at(data: Bytes, place: int, layout: str) -> int:
    return int(struct.unpack_from("<" + layout, data, place)[0])
