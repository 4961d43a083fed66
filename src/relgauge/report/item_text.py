"""An item's text fields, arranged for a page."""

from dataclasses import dataclass

from relgauge.common.text import Fields
from relgauge.tables.shapes import plain

_LONGEST_ATTRIBUTE = 48


@dataclass(frozen=True)
class ItemText:
    title: str | None
    attributes: list[tuple[str, str]]  # short fields such as brand and size, by name
    passages: list[tuple[str, str]]  # long fields such as the description, by name

    @classmethod
    def of(cls, fields: Fields) -> ItemText:
        """The catalogue's reader puts the title first. An item that has none keeps its first field as a passage."""
        named = [(name.replace("_", " "), "\n".join(values)) for name, values in fields.items()]
        title = named.pop(0)[1] if named and plain(named[0][0]).endswith(("title", "name")) else None
        longest = 0 if title is None and len(named) == 1 else _LONGEST_ATTRIBUTE
        attributes = [(name, text.replace("\n", ", ")) for name, text in named if len(text) <= longest]
        return cls(title, attributes, [(name, text) for name, text in named if len(text) > longest])

    @property
    def length(self) -> int:
        """The number of characters, without the title."""
        return sum(len(text) for _, text in (*self.attributes, *self.passages))

    def lead(self) -> str | None:
        """The one field to show where there is room for only one: the title, or else the first other field."""
        return self.title or next((text for _, text in (*self.passages, *self.attributes)), None)
