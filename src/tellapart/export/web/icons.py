"""Draw the app's icon: a viewfinder around two overlapping circles."""

import io

from PIL import Image, ImageDraw

THEME_COLOR = "#0f6b5c"
_ACCENT_COLOR = "#ffd166"
_CANVAS_SIZE = 1024  # downsampled for antialiasing


def render_icon(size: int) -> bytes:
    """Return a `size` x `size` PNG whose content lies in the safe zone of a maskable icon."""
    icon = Image.new("RGB", (_CANVAS_SIZE, _CANVAS_SIZE), THEME_COLOR)
    draw = ImageDraw.Draw(icon)
    draw.rounded_rectangle((212, 212, 812, 812), radius=130, outline="white", width=52)
    draw.rectangle((410, 200, 614, 824), fill=THEME_COLOR)
    draw.rectangle((200, 410, 824, 614), fill=THEME_COLOR)
    draw.circle((440, 512), 118, fill="white")
    draw.circle((584, 512), 138, fill=_ACCENT_COLOR, outline=THEME_COLOR, width=20)
    buffer = io.BytesIO()
    icon.resize((size, size), Image.Resampling.LANCZOS).save(buffer, "PNG")
    return buffer.getvalue()
