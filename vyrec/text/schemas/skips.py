"""Records the keywords that are taken out of a schema."""

from vyrec.errors import InputError
from vyrec.text.schemas.parts import Schema


class Skips:
    """A keyword that cannot be enforced is refused if the schema is `strict`, and otherwise left out."""

    def __init__(self, place: str, strict: bool) -> None:
        self.place, self.strict = place, strict
        self.notes: list[str] = []

    def skip(self, part: Schema, keyword: str, fault: str, cure: str = "Leave it out") -> None:
        if self.strict:
            raise InputError(f"{self.place} cannot be enforced: {fault}. {cure}, or turn strict off.")
        part.pop(keyword, None)
        if keyword == "patternProperties":
            part.pop("additionalProperties", None)  # It would now apply to the names that the patterns matched.
        if (note := f"{self.place} is enforced without {keyword}: {fault}.") not in self.notes:
            self.notes.append(note)
