"""Decodes an image, and resizes and crops it as torchvision does.

The EXIF orientation is applied, colour profiles are ignored, and an animation gives its first frame.
"""

import math
import re
import warnings
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from orchestrator.errors import InputError, missing_extra
from orchestrator.models.inputs.preprocessing import FILTERS, Preprocessing
from orchestrator.text import one_line, quoted

if TYPE_CHECKING:
    from PIL.Image import Image

MAX_PIXELS = 150_000_000
_MAX_ASPECT = 16  # a longer strip is cut down before it is resized, which could fill the memory
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "PPM")
_START = re.compile(
    rb"\xff\xd8\xff|\x89PNG|RIFF....WEBP|GIF8[79]a|BM....\0\0\0\0|II[*+]\0|MM\0[*+]|P[1-6]\s"
    rb"|....ftyp(avi[fs]|hei[cx]|m[is]f1)",
    re.DOTALL,
)
_CONVERT = "save it as JPEG or PNG"


def is_image(path: Path) -> bool:
    """Whether a file is an image, by its content. False if it cannot be opened: its reader will say why."""
    try:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            return bool(_START.match(file.read(16)))
    except (OSError, ValueError):
        return False


def read_pixels(path: Path, size: tuple[int, int], channels: int, how: Preprocessing) -> NDArray[np.uint8]:
    """An image's pixels, resized and cropped, as height × width × channels."""
    image = _fitted(_decoded(path, "L" if channels == 1 else "RGB"), size, how)
    return np.asarray(image, np.uint8).reshape(*size, channels)


def _decoded(path: Path, mode: str) -> "Image":
    try:
        from PIL import Image, ImageOps, UnidentifiedImageError
    except ImportError:
        raise missing_extra("an image in --inputs", "hub") from None

    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path, formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            if image.mode != "F":
                image.load()
                return _opaque(ImageOps.exif_transpose(image)).convert(mode)
        problem = f"has floats for pixels, whose range is unknown; {_CONVERT}"
    except Image.DecompressionBombError:
        problem = f"has more than the limit of {MAX_PIXELS // 10**6} million pixels; scale it down"
    except UnidentifiedImageError:
        problem = f"is a damaged image, or of a kind that is not read, such as HEIC; {_CONVERT}"
    except Exception as error:  # Pillow's decoders raise many kinds
        problem = f"cannot be read as an image ({one_line(error, 80)}); copy it again, or {_CONVERT}"
    raise InputError(f"--inputs {quoted(path)} {problem}")


def _opaque(image: "Image") -> "Image":
    """The image with 8 bits to a channel, and any transparency laid on white."""
    from PIL import Image

    if image.mode.startswith("I"):  # 16-bit grey, which Pillow would clip to white
        return Image.fromarray((np.asarray(image).clip(0, 0xFFFF) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image


def _fitted(image: "Image", size: tuple[int, int], how: Preprocessing) -> "Image":
    height, width = size
    tall, wide = (max(1, math.floor(side / how.crop + 1e-6)) for side in size)
    if not how.stretch:
        longest = min(image.size) * _MAX_ASPECT * math.ceil(max(size) / min(size))
        image = _centre(image, min(image.width, longest), min(image.height, longest))
        if image.width * tall >= image.height * wide:
            wide = int(tall * image.width / image.height)
        else:
            tall = int(wide * image.height / image.width)
    return _centre(image.resize((wide, tall), FILTERS.index(how.filter)), width, height)


def _centre(image: "Image", width: int, height: int) -> "Image":
    if image.size == (width, height):
        return image
    left, top = round((image.width - width) / 2), round((image.height - height) / 2)
    return image.crop((left, top, left + width, top + height))
