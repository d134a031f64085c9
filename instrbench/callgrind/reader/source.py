"""Splitting a stream into lines quickly, for the parser."""

from collections.abc import Iterable, Iterator
from itertools import chain
from operator import length_hint

from instrbench.errors import ReadError

MAX_LINE = 16 << 20


class Lines:
    """The lines of a stream. It knows the current line's number without counting each one."""

    def __init__(self, name: str, chunks: Iterable[bytes]) -> None:
        self.name = name
        self._through_block = 0
        self._block: Iterator[bytes] = iter(())
        self._lines = chain.from_iterable(self._blocks(chunks))

    def __iter__(self) -> Iterator[bytes]:
        return self._lines

    @property
    def number(self) -> int:
        """The number of the line that was read last."""
        return self._through_block - length_hint(self._block)

    def _blocks(self, chunks: Iterable[bytes]) -> Iterator[Iterator[bytes]]:
        unfinished = bytearray()
        for chunk in chunks:
            block = chunk.split(b"\n")
            unfinished += block[0]
            if len(unfinished) > MAX_LINE:
                raise ReadError(
                    f"{self.name}:{self.number + 1}: this line is longer than the limit of "
                    f"{MAX_LINE >> 20} MiB. Check that the file is a Callgrind profile."
                )
            if len(block) > 1:
                block[0] = bytes(unfinished)
                unfinished = bytearray(block.pop())
                yield self._start(block)
        if unfinished:
            yield self._start([bytes(unfinished)])

    def _start(self, block: list[bytes]) -> Iterator[bytes]:
        self._through_block += len(block)
        self._block = iter(block)
        return self._block
