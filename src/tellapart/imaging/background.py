"""Choose the color that transparent images are composited on."""

from collections.abc import Sequence

from PIL import Image, ImageChops

Color = tuple[int, int, int]

WHITE: Color = (255, 255, 255)
_CANDIDATES: tuple[Color, ...] = (WHITE, (128, 128, 128), (0, 0, 0), (255, 0, 255))
_MIN_CONTRAST = 32  # luma of the absolute difference from the background, out of 255


def is_hidden(image: Image.Image, alpha: Image.Image, background: Color) -> bool:
    """Return whether most non-transparent pixels of the RGB `image` resemble `background`."""
    difference = ImageChops.difference(image, Image.new("RGB", image.size, background))
    histogram = difference.convert("L").histogram(alpha)
    return sum(histogram[:_MIN_CONTRAST]) > sum(histogram) / 2


def choose_visible_background(image: Image.Image, alpha: Image.Image, preferred: Color) -> Color:
    """Return `preferred`, shifted by half the range if it would hide the foreground."""
    if not is_hidden(image, alpha, preferred):
        return preferred
    red, green, blue = ((value + 128) % 256 for value in preferred)
    return red, green, blue


def find_hiding_backgrounds(image: Image.Image) -> list[Color]:
    """Return the candidate backgrounds that hide the foreground of `image`."""
    alpha = image.convert("RGBA").getchannel("A")
    if alpha.getextrema() == (255, 255):
        return []
    foreground = image.convert("RGBA").convert("RGB")
    return [color for color in _CANDIDATES if is_hidden(foreground, alpha, color)]


def choose_dataset_background(hiding_backgrounds: Sequence[Color]) -> Color:
    """Return the first candidate that hides the fewest images."""
    return min(_CANDIDATES, key=hiding_backgrounds.count)
