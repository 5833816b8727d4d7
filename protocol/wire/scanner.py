"""Finding the end of a MessagePack value without building it.

MessagePack has no length prefix, and five bytes can announce four billion objects. The scanner reads only the headers,
as they arrive, and keeps a lower bound on the message's size. So limits are enforced on what is announced, before
anything is stored or allocated, and a refused message can be skipped.
"""

from ..limits import within
from ..status import invalid

MAX_OBJECTS = 2**20
MAX_NESTING = 1024
"""The depth of msgpack's own parser, which reads small messages unscanned."""

# For each first byte: the width of the length that follows it, the length if that is 0, then the bytes or objects
# in the body. Objects are counted for each unit of length; 0 objects means that the body is `length + extra` bytes.
_Format = tuple[int, int, int, int]


def _formats() -> list[_Format | None]:
    formats: list[_Format | None] = [(0, 0, 0, 0)] * 256
    for length in range(16):
        formats[0x80 + length], formats[0x90 + length] = (0, length, 0, 2), (0, length, 0, 1)
    for length in range(32):
        formats[0xA0 + length] = (0, length, 0, 0)
    for step, width in enumerate((1, 2, 4)):
        formats[0xC4 + step] = formats[0xD9 + step] = (width, 0, 0, 0)  # bin and str
        formats[0xC7 + step] = (width, 0, 1, 0)  # ext
    for first, length in enumerate((4, 8, 1, 2, 4, 8, 1, 2, 4, 8, 2, 3, 5, 9, 17), 0xCA):  # numbers and fixext
        formats[first] = (0, length, 0, 0)
    formats[0xDC:0xE0] = (2, 0, 0, 1), (4, 0, 0, 1), (2, 0, 0, 2), (4, 0, 0, 2)  # arrays and maps
    formats[0xC1] = None
    return formats


_FORMATS = _formats()


class Scanner:
    """Follows one message through any number of pieces."""

    def __init__(self, max_objects: int = MAX_OBJECTS) -> None:
        self.consumed = 0
        self.body_left = 0
        """Bytes still to come of the string, binary or number in progress."""
        self._objects = 1
        self._max_objects = max_objects
        self._left = [1]  # objects still to begin, in each open container
        self._header = b""  # the start of a header that was cut

    @property
    def announced(self) -> int:
        """The message is at least this long."""
        return self.consumed + self.body_left

    @property
    def finished(self) -> bool:
        return not self._left and not self.body_left

    def scan(self, piece: memoryview) -> int:
        """How much of `piece` belongs to the message. Raises if the stream cannot be followed further."""
        carried, left = len(self._header), self._left
        data = self._header + piece if carried else piece
        self._header = b""
        position, end = self.body_left, len(data)
        while left and position < end:
            form = _FORMATS[data[position]]
            if form is None:
                raise invalid("the byte 0xc1 is not MessagePack")
            width, length, extra, objects = form
            if width:
                if position + width >= end:
                    self._header, position = bytes(data[position:]), end
                    break
                length = int.from_bytes(data[position + 1 : position + 1 + width], "big")
            position += 1 + width
            left[-1] -= 1
            if objects:
                self._objects += length * objects
                left.append(length * objects)
                within(self._objects, self._max_objects, "the count of objects in a message")
                within(len(left) - 1, MAX_NESTING, "the nesting depth of a message")
            else:
                position += length + extra
            while left and not left[-1]:
                left.pop()
        self.body_left = max(position - end, 0)
        used = min(position, end) - carried
        self.consumed += used
        return used
