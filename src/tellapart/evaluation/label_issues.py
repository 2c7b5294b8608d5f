"""The findings of an audit."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from tellapart.evaluation.intervals import format_percent
from tellapart.utils.notebook import render_html_table
from tellapart.utils.text import format_count

AUDIT_PAGE_FILE = "audit.html"
AUDIT_TABLE_FILE = "labels.csv"
MIN_CLASS_SIZE = 10  # images


class Suspect(NamedTuple):
    """An image whose label is likely wrong.

    Attributes:
        path: The image file.
        given: Its label, or for multi-label the list of its labels.
        suggested: The out-of-fold prediction, in the same form.
        confidence: The probability of `suggested`, or for multi-label of its surest correction.
    """

    path: str
    given: str | list[str]
    suggested: str | list[str]
    confidence: float


@dataclass(frozen=True)
class Audit:
    """The result of `audit`. Image paths begin as the DATA argument does.

    Attributes:
        folder: The directory that holds audit.html and labels.csv.
        images: The number of readable labelled images.
        judged: The number whose labels were checked. The rest have a class with too few images,
            or groups, to learn from.
        duplicates: The paths of each set of duplicates.
        conflicts: The number of sets, from the first, whose labels differ.
        suspect_labels: The likely wrong labels, the likeliest first.
        unreadable: The reason for each file that could not be decoded, by path.
        tiny_classes: The image count of each class that has fewer than 10.

    Example:
        >>> for suspect in tellapart.audit("photos").suspect_labels:
        ...     print(suspect.path, suspect.given, suspect.suggested)
    """

    folder: Path
    images: int
    judged: int
    duplicates: list[list[str]]
    conflicts: int
    suspect_labels: list[Suspect]
    unreadable: dict[str, str]
    tiny_classes: dict[str, int]

    def format_summary(self) -> list[str]:
        """Return one line for each kind of finding."""
        suspects = format_count(len(self.suspect_labels), "label")
        unjudged_count = self.images - self.judged
        unjudged = f"; {unjudged_count:,} in classes too small to judge" if unjudged_count else ""
        duplicate_sets = format_count(len(self.duplicates), "set")
        tiny_classes = format_count(len(self.tiny_classes), "class")
        return [
            f"{suspects} to check, of {self.judged:,} judged{unjudged}",
            f"{duplicate_sets} of duplicates, {self.conflicts:,} with conflicting labels",
            f"{tiny_classes} with fewer than {MIN_CLASS_SIZE} photos",
            format_count(len(self.unreadable), "unreadable file"),
        ]

    def _repr_html_(self) -> str:
        rows = [
            [*suspect[:3], format_percent(suspect.confidence)] for suspect in self.suspect_labels
        ]
        return render_html_table(". ".join(self.format_summary()), Suspect._fields, rows)

    def to_dict(self) -> dict[str, Any]:
        """Return the findings as `audit --json` prints them."""
        return {
            "images": self.images,
            "judged": self.judged,
            "duplicates": self.duplicates,
            "conflicts": self.conflicts,
            "suspect_labels": [suspect._asdict() for suspect in self.suspect_labels],
            "unreadable": list(self.unreadable),
            "causes": self.unreadable,
            "tiny_classes": self.tiny_classes,
            "page": str(self.folder / AUDIT_PAGE_FILE),
            "table": str(self.folder / AUDIT_TABLE_FILE),
        }
