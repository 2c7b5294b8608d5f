"""Discovery of the image files in a directory tree."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from tellapart.imaging.decoding import IMAGE_SUFFIXES, is_image_file
from tellapart.runs.directory import is_run_directory

HEATMAP_MARKER_FILE = ".tellapart-explanations"  # Marks the output of `predict --explain`.

_SYSTEM_DIRECTORIES = frozenset(
    {"__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found"}
)
_IMAGE_ENDINGS = tuple(IMAGE_SUFFIXES)
# A dataset may have one such file for each image, so their headers are not read.
_TEXT_ENDINGS = (".txt", ".json", ".xml", ".csv")


def has_image_suffix(name: str) -> bool:
    """Return whether a file name or path ends with the suffix of a supported image format."""
    return name.lower().endswith(_IMAGE_ENDINGS)


@dataclass
class DirectoryListing:
    """The sorted entries of one directory."""

    image_names: list[str] = field(default_factory=list)
    other_names: list[str] = field(default_factory=list)
    children: list["Directory"] = field(default_factory=list)
    error: OSError | None = None


class Directory:
    """A node of a directory tree, which is listed on first use and at most once.

    Hidden entries, system directories, runs, heat maps and links to an ancestor are left out. If
    `read_headers` is false, a file with another suffix than an image's is not checked for content.
    """

    def __init__(self, path: Path, read_headers: bool = True, real_path: str | None = None) -> None:
        self.path = path
        self.name = path.name
        self.read_headers = read_headers
        self.real_path = real_path or os.path.realpath(path)

    @cached_property
    def listing(self) -> DirectoryListing:
        listing = DirectoryListing()
        try:
            with os.scandir(self.path) as iterator:
                entries = sorted(iterator, key=lambda entry: entry.name)
        except OSError as error:
            return DirectoryListing(error=error)
        for entry in entries:
            name = entry.name
            if name.startswith(".") or name in _SYSTEM_DIRECTORIES:
                continue
            is_link = entry.is_symlink()
            if os.path.isdir(entry) if is_link else entry.is_dir():
                child = Directory(
                    self.path / name,
                    self.read_headers,
                    None if is_link else os.path.join(self.real_path, name),
                )
                if not _is_output_directory(child.path) and not (is_link and _is_cycle(child.path)):
                    listing.children.append(child)
            elif is_link or entry.is_file():  # A dead link is reported later; a pipe is not opened.
                is_image = has_image_suffix(name) or self._has_image_content(name)
                (listing.image_names if is_image else listing.other_names).append(name)
        return listing

    def _has_image_content(self, name: str) -> bool:
        is_candidate = not name.endswith(_TEXT_ENDINGS) if self.read_headers else "." not in name
        return is_candidate and is_image_file(self.path / name)

    @cached_property
    def has_images(self) -> bool:
        """Whether there is an image, or an unreadable directory, at any depth."""
        return any(node.listing.image_names or node.listing.error for node in self.walk())

    @cached_property
    def image_children(self) -> list["Directory"]:
        """The subdirectories that contain an image at any depth."""
        return [child for child in self.listing.children if child.has_images]

    def walk(self, visited: set[str] | None = None) -> Iterator["Directory"]:
        """Yield this directory and its descendants depth first, each real directory once."""
        visited = set() if visited is None else visited
        stack = [self]  # Explicit, because nesting can exceed the recursion limit.
        while stack:
            node = stack.pop()
            if node.real_path not in visited:
                visited.add(node.real_path)
                yield node
                stack.extend(reversed(node.listing.children))

    def list_image_paths(self) -> list[str]:
        """Return the paths of the images directly in this directory.

        An unreadable directory returns itself, so that decoding reports it with the cause.
        """
        if self.listing.error:
            return [str(self.path)]
        prefix = os.path.join(self.path, "")
        return [prefix + name for name in self.listing.image_names]

    def iter_image_paths(self, visited: set[str] | None = None) -> Iterator[str]:
        """Yield the paths of the images at any depth, in a fixed order."""
        for node in self.walk(visited):
            yield from node.list_image_paths()


def iter_images(directory: Path, visited: set[str] | None = None) -> Iterator[Path]:
    """Yield the images under `directory`, and add each real directory path to `visited`."""
    return map(Path, Directory(directory).iter_image_paths(visited))


def iter_files(directory: Path, visited: set[str] | None = None) -> Iterator[Path]:
    """Yield every file under `directory`, image or not, and each unreadable directory."""
    for node in Directory(directory).walk(visited):
        if node.listing.error:
            yield node.path
        for name in sorted(node.listing.image_names + node.listing.other_names):
            yield node.path / name


def _is_output_directory(path: Path) -> bool:
    return is_run_directory(path) or os.path.exists(os.path.join(path, HEATMAP_MARKER_FILE))


def _is_cycle(link: Path) -> bool:
    """Return whether `link` points to a directory that contains it."""
    target = link.resolve()
    ancestors = Path(os.path.abspath(link)).parents
    return any(ancestor.resolve().is_relative_to(target) for ancestor in ancestors)
