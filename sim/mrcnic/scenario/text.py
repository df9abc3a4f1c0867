"""Text as people save and type it: encodings, line ends, comments, numbers and sizes."""

import difflib
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from itertools import islice
from pathlib import Path

import webencodings

from mrcnic.errors import InputError
from mrcnic.scenario.limits import MAX_FILE_BYTES

_NUMBER = re.compile(r"\+?(?:\d+(?:_\d+)*(?:\.\d*)?|\.\d+)(?:e[+-]?\d{1,3})?", re.IGNORECASE | re.ASCII)
_UNITS = {"": 1, "b": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmgt", start=1)
    for suffix, base in (("b", 1000), ("ib", 1024))
}
_LONGEST_NUMBER = 40
_MOST_SUGGESTED = 3


def read_text(path: Path) -> str:
    """The text of a file in UTF-8, or as its byte-order mark says, with every line end made a newline."""
    try:
        with path.open("rb") as file:
            # One read would reserve room for the largest file.
            data = b"".join(islice(iter(lambda: file.read(1 << 20), b""), 1 + (MAX_FILE_BYTES >> 20)))
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"{path}: cannot be read ({reason}); check the path") from None
    if len(data) > MAX_FILE_BYTES:
        raise InputError(f"{path}: larger than the limit of {MAX_FILE_BYTES >> 20} MiB; split the workload")
    try:
        text, _ = webencodings.decode(data, "utf-8", errors="strict")
    except UnicodeDecodeError as error:
        line = len(error.object[: error.start + 1].splitlines())
        raise InputError(
            f"{path}, line {line}: not {error.encoding.upper()} text; save it as UTF-8"
        ) from None
    if "\0" in text:
        raise InputError(f"{path}: not a text file; save it as UTF-8")
    return re.sub(r"\r+\n|\r", "\n", text)


def parse_number(text: str) -> Decimal | None:
    """The exact value of a non-negative decimal number such as `12`, `0.5` or `2e6`."""
    if len(text) <= _LONGEST_NUMBER and _NUMBER.fullmatch(text):
        return Decimal(text)
    return None


def parse_size(text: str) -> int | None:
    """The bytes in a size such as `4096`, `2e6`, `2 MB` or `4 KiB`, if that is a whole number."""
    match = re.fullmatch(r"(\S+?) ?([a-z]*)", " ".join(text.lower().split())[: 2 * _LONGEST_NUMBER])
    if not match or match[2] not in _UNITS or (number := parse_number(match[1])) is None:
        return None
    size = number * _UNITS[match[2]]
    return int(size) if size == int(size) else None


def with_words(word: str, known: Iterable[str]) -> list[str]:
    """The names that hold every word of a shortened one, as `link_gbps` does of `gbps`."""
    words = set(re.split(r"[-_ ]", word.lower()))
    return [name for name in known if words <= set(re.split(r"[-_ ]", name.lower()))]


def did_you_mean(names: Sequence[str]) -> str:
    first, *others = names[:_MOST_SUGGESTED]
    return f"did you mean {first}?" + f" Or {' or '.join(others)}?" * bool(others)


def suggest(word: str, known: Iterable[str]) -> str:
    """The remedy for an unknown word: the nearest known ones, or else all of them."""
    names = {name.lower(): name for name in known}
    for nearest in (
        difflib.get_close_matches(word.lower(), names, n=1, cutoff=0.9),
        with_words(word, names),
        difflib.get_close_matches(word.lower(), names, n=1),
    ):
        if nearest:
            return did_you_mean([names[name] for name in nearest])
    return f"use one of {', '.join(names.values())}"


@dataclass(frozen=True)
class Line:
    """The words of one line of a file, without the comment."""

    path: Path
    number: int
    words: tuple[str, ...]

    def __str__(self) -> str:
        return f"{self.path}, line {self.number}"

    def error(self, message: str) -> InputError:
        return InputError(f"{self}: {message}")

    def real(self, position: int, name: str, lowest: float, highest: float) -> float:
        return float(self._value(position, name, lowest, highest, whole=False))

    def whole(self, position: int, name: str, lowest: int, highest: int) -> int:
        return int(self._value(position, name, lowest, highest, whole=True))

    def _value(self, position: int, name: str, lowest: float, highest: float, *, whole: bool) -> Decimal:
        word = self.words[position] if position < len(self.words) else ""
        value = parse_number(word)
        if value is None or not lowest <= float(value) <= highest or (whole and value != int(value)):
            found = f"not {word[:_LONGEST_NUMBER]!r}" if word else "but the line ends"
            kind = "a whole number" if whole else "a number"
            raise self.error(f"{name} must be {kind} from {lowest} to {highest}, {found}")
        return value

    def refuse_mistyped(self, known: Iterable[str]) -> None:
        """htsim takes any unknown line of a header for a title, but `Nodse 16` and `Nodes=16` are none."""
        names = {name.lower(): name for name in known}
        setting = re.fullmatch(r"([a-z_]+)[ :=]*\d[\d.e]*", " ".join(self.words))
        if setting and (nearest := difflib.get_close_matches(setting[1], names, n=1, cutoff=0.75)):
            raise self.error(f"not a setting; did you mean {names[nearest[0]]}, a space and a number?")

    def refuse_second_number(self) -> None:
        """htsim ignores what follows a setting's value, but `1 000` must not pass as 1."""
        if len(self.words) > 2 and self.words[2][0].isdigit():
            raise self.error(f"{self.words[0]} takes one number; write it without spaces")


def _htsim_words(text: str) -> list[str]:
    """In lower case. An arrow is always a word of its own."""
    return text.lower().replace("->", " -> ").split()


def read_lines(path: Path, split: Callable[[str], list[str]] = _htsim_words) -> Iterator[Line]:
    """The lines of a file that hold any word before their comment."""
    for number, text in enumerate(read_text(path).split("\n"), start=1):
        if words := split(text.partition("#")[0]):
            yield Line(path, number, tuple(words))
