"""Makes a notebook's HTML safe to show: balanced, with no script, frame or form, and loading nothing."""

import mimetypes
import os
from base64 import b64encode
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import unquote, urlsplit

import nh3
from markupsafe import Markup

LARGEST_IMAGE = 5_000_000

_HTML = "address big font input label main meter progress section style tfoot audio video source"
_SVG = "svg g defs symbol use path rect circle ellipse line polyline polygon text tspan title clipPath marker"
_SVG += " linearGradient radialGradient stop"
_MATHML = "math mrow mi mn mo ms mtext mspace mfrac msqrt mroot mstyle mpadded mphantom menclose msub msup msubsup"
_MATHML += " munder mover munderover mmultiscripts mprescripts mtable mtr mtd"
_ATTRIBUTES = """
    id class style title lang dir hidden align valign width height border bgcolor color size face colspan rowspan span
    cellpadding cellspacing start open for checked disabled value min max alt controls href src
    viewBox preserveAspectRatio transform d x y x1 x2 y1 y2 cx cy r rx ry dx dy points offset opacity fill fill-opacity
    fill-rule stroke stroke-width stroke-opacity stroke-dasharray stroke-linecap stroke-linejoin stop-color clip-path
    text-anchor dominant-baseline font-family font-size font-weight marker-start marker-end
    display displaystyle scriptlevel mathvariant mathcolor mathsize stretchy fence form accent accentunder largeop
    movablelimits linethickness lspace rspace minsize maxsize depth columnalign notation
"""


@dataclass(frozen=True)
class Surroundings:
    """What a notebook's relative links and images point at."""

    project: Path
    source: str  # the notebook, relative to the project
    link: Callable[[str], str | None] = lambda source: None  # the address that shows another of the project's notebooks

    def address(self, target: str) -> str | None:
        return self.link(self._in_project(target))

    def image(self, target: str) -> str | None:
        """An image file of the project, as a data URL."""
        try:
            path = (self.project / self._in_project(target)).resolve()
            kind = mimetypes.guess_type(path)[0] or ""
            inside = path.is_relative_to(self.project.resolve())
            if inside and kind.startswith("image/") and path.is_file() and path.stat().st_size <= LARGEST_IMAGE:
                return data_url(kind, path.read_bytes())
        except (OSError, ValueError):
            pass
        return None

    def _in_project(self, target: str) -> str:
        return os.path.normpath(PurePosixPath(self.source).parent / unquote(target))


def sanitize(html: str, surroundings: Surroundings, attachments: Mapping[str, Any] = {}) -> Markup:
    def checked(tag: str, name: str, value: str) -> str | None:
        if name not in ("href", "src"):
            return value
        try:
            url = urlsplit(value.strip())
        except ValueError:
            return None
        local = not url.scheme and not url.netloc
        if name == "href":
            if value.startswith("#") or (tag == "a" and url.scheme in ("http", "https", "mailto")):
                return value
            return surroundings.address(url.path) if tag == "a" and local else None
        if url.scheme == "attachment":
            bundle = attachments.get(unquote(value.strip().partition(":")[2]), {})
            return next((image_url(kind, "".join(content)) for kind, content in bundle.items()), None)
        return value if url.scheme == "data" else surroundings.image(url.path) if local else None

    return Markup(
        nh3.clean(
            html,
            tags=nh3.ALLOWED_TAGS - {"area", "map"} | set(f"{_HTML} {_SVG} {_MATHML}".split()),
            clean_content_tags={"script", "iframe", "annotation", "annotation-xml"},
            attributes={"*": set(_ATTRIBUTES.split()), "a": {"name"}},
            tag_attribute_values={"input": {"type": {"checkbox", "radio"}}},
            attribute_filter=checked,
            url_schemes={"http", "https", "mailto", "data", "attachment"},
        )
    )


def image_url(kind: str, content: str) -> str:
    """The data URL of an image as a notebook holds it: in base64, or as the text of an SVG."""
    return data_url(kind, content.encode()) if "<" in content else f"data:{kind};base64,{''.join(content.split())}"


def data_url(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{b64encode(content).decode()}"
