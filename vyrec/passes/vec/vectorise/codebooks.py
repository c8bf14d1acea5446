"""Turns the codes in a word of a panel into the levels that a codebook gives them, four in the bytes of a word.

Each level is raised by the format's `lift`, so that it is unsigned. A CPU permutes small tables in registers. A GPU
has no such instruction, so it computes the levels where that is quick, and else looks up whole words.
"""

from collections.abc import Sequence
from functools import reduce
from operator import and_

from vyrec.dialects.emitter import Value
from vyrec.formats.encoding import Format
from vyrec.passes.vec.vectorise.affine import Index, IndexEmitter

BYTES, NIBBLES = 0x01010101, 0x11111111
MOST_TERMS = 4
"""A longer polynomial takes a GPU more time than a table does."""


def joined(parts: Sequence[int], width: int) -> int:
    return sum(part << width * place for place, part in enumerate(parts))


def shifted(word: Value, down: int) -> Value:
    return word >> down if down >= 0 else word << -down


def in_words(levels: Sequence[int]) -> list[int]:
    """Four in each, raised by 128."""
    return [joined([level + 0x80 for level in levels[at : at + 4]], 8) for at in range(0, len(levels), 4)]


def level_at(e: IndexEmitter, levels: Sequence[int], number: Value) -> Value:
    return (e.look_up(in_words(levels), number >> 2) >> ((number & 3) << 3) & 0xFF) - 0x80


def unpacks_words(format: Format) -> bool:
    """Whether `of_nibbles` or `of_runs` can decode the format. Any other is decoded value by value."""
    assert format.codebook
    codes, span, magnitudes = format.fields["codes"], format.span("codes"), format.codebook.magnitudes
    if span == 1:
        return [piece.width for piece in codes.pieces] == [4] and "signs" not in format.fields
    digits = (len(magnitudes) - 1).bit_length()
    is_signed_apart = "signs" in format.fields and min(format.codebook.flat) >= 0
    return is_signed_apart and codes.pieces[0].width == 8 == codes.width and digits <= {4: 3, 8: 2}.get(span, -1)


def of_nibbles(e: IndexEmitter, format: Format, word: Value, shift: Index, permutes: bool) -> Value:
    """The levels of the four codes at `shift` in each byte."""
    assert format.codebook
    levels, lift = format.codebook.flat, format.lift
    lifted, codes = [level + lift for level in levels], word >> shift.narrow() & 15 * BYTES
    if permutes:
        return e.look_up(lifted, codes, 8)
    if (terms := polynomial_of(levels)) is None:
        pairs, both = [joined((low, high), 8) for high in lifted for low in lifted], codes | codes >> 4
        return e.look_up(pairs, both & 0xFF) + (e.look_up(pairs, both >> 16 & 0xFF) << 16)
    # All eight nibbles go at once, so the word's other four codes find these two ready.
    magnitudes, negative = evaluated(terms, word), (word >> 3 & NIBBLES) * 15
    magnitudes, negative = magnitudes >> shift.narrow(), negative >> shift.narrow()
    return (magnitudes & (negative ^ -1) & 15 * BYTES) - (magnitudes & negative & 15 * BYTES) + lift * BYTES


def polynomial_of(levels: Sequence[int]) -> dict[int, int] | None:
    """If bit 3 of a code is a sign: what its magnitude adds to its low bits, as a factor for each product of those."""
    magnitudes = levels[:8]
    if list(levels[8:]) != [-level for level in magnitudes] or min(magnitudes) < 0 or max(magnitudes) > 15:
        return None
    terms: dict[int, int] = {}
    for code, magnitude in enumerate(magnitudes):
        if rest := magnitude - code - sum(factor for bits, factor in terms.items() if bits & code == bits):
            terms[code] = rest
    return terms if len(terms) <= MOST_TERMS and 0 not in terms and min(terms.values(), default=0) >= 0 else None


def evaluated(terms: dict[int, int], word: Value) -> Value:
    """The polynomial in each nibble. A product is formed at the bit where its factor starts, which saves a multiply."""
    total = word & 7 * NIBBLES
    for bits, factor in terms.items():
        place = (factor & -factor).bit_length() - 1
        aligned = (shifted(word, bit - place) for bit in reversed(range(3)) if bits >> bit & 1)
        total += reduce(and_, aligned, word.emitter.constant(NIBBLES << place, word.type)) * (factor >> place)
    return total


def with_implied_signs(word: Value) -> Value:
    """A panel's word of signs, whose top four bits now make the count of each eight even."""
    parity = reduce(lambda bits, distance: bits ^ bits << distance, (16, 8, 4), word)
    return word ^ parity & -(1 << 28)


def of_runs(
    e: IndexEmitter, format: Format, word: Value, byte: Index, quad: Index, signs: Value, permutes: bool
) -> Value:
    """Quad number `quad` of the run that a `byte` of the word picks. The low bit of each byte of `signs` negates."""
    assert format.codebook
    book, lift = format.codebook, format.lift
    if not permutes:
        # No byte of the table is 0, so no carry leaves one while it is negated.
        code, signs = word >> (byte * 8).narrow() & 0xFF, signs & BYTES
        levels = e.look_up(in_words(book.flat), code * (format.span("codes") // 4) + quad.narrow())
        return (levels ^ signs * 0xFF) + signs - (0x80 - lift) * BYTES
    # A run's magnitudes go by their numbers, which fit 16 bits: a nibble for each byte of its quads.
    digit = min(16 // format.span("codes"), 3)
    numbers = [[book.magnitudes.index(level) for level in run] for run in book.runs]
    halves = [joined([joined(run[place::4], digit) for place in (0, 2, 1, 3)], 4) for run in numbers]
    found = e.look_up(halves, word >> (byte % 2 * 8).narrow() & 0x00FF00FF, 16) >> (byte // 2 * 16).narrow() & 0xFFFF
    digits = (found | found << 12) >> (quad * digit).narrow() & ((1 << digit) - 1) * BYTES
    magnitudes = [*book.magnitudes, *[0] * 8][:8]
    levels_by_number = [lift + sign * magnitude for sign in (1, -1) for magnitude in magnitudes]
    return e.look_up(levels_by_number, digits | (signs & BYTES) << 3, 8)
