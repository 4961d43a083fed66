"""Decodes an image file's bytes to the picture that a person would see."""

import io
import warnings

import numpy as np
from PIL import Image, ImageCms, ImageOps

from relgauge.images.fetching import ImageProblem

MAX_PIXELS = 80_000_000
# Pillow reads others too, some of them by starting an outside program.
_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "GIF", "BMP", "TIFF")
_TOO_LARGE = f"the image has over {MAX_PIXELS // 10**6} million pixels"

warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # MAX_PIXELS is lower, and is enforced


def decode(data: bytes, size: int) -> Image.Image:
    """Upright sRGB on white; an animation's first frame. A large one shrinks, but neither side below `size`."""
    try:
        picture: Image.Image = Image.open(io.BytesIO(data), formats=_FORMATS)
        picture.draft(None, (size, size))
        if picture.width * picture.height > MAX_PIXELS:
            raise ImageProblem(_TOO_LARGE)
        profile = picture.info.get("icc_profile")
        picture = _eight_bit(ImageOps.exif_transpose(picture))
        if picture.has_transparency_data:
            white = Image.new("RGBA", picture.size, "white")
            picture = Image.alpha_composite(white, picture.convert("RGBA")).convert("RGB")
        if picture.mode not in ("RGB", "CMYK", "L"):
            picture = picture.convert("RGB")
        picture = picture.reduce(max(1, min(picture.size) // (2 * size)))
        picture = _in_srgb(picture, profile)
    except ImageProblem:
        raise
    except Image.DecompressionBombError:
        raise ImageProblem(_TOO_LARGE) from None
    except Image.UnidentifiedImageError:
        raise ImageProblem(f"the image is not in a known format ({', '.join(_FORMATS)})") from None
    except Exception as error:  # each decoder has its own ways to fail on a damaged file
        raise ImageProblem("the image is damaged") from error
    picture.info = {}
    return picture


def _eight_bit(picture: Image.Image) -> Image.Image:
    # Pillow's own conversion clips deep greys, which turns nearly all of them white.
    if picture.mode.startswith("I"):
        return Image.fromarray((np.asarray(picture).clip(0, 65535) >> 8).astype(np.uint8))
    if picture.mode == "F":
        levels = np.asarray(picture)
        return Image.fromarray((levels * (255 if levels.max() <= 1 else 1)).clip(0, 255).astype(np.uint8))
    return picture


def _in_srgb(picture: Image.Image, profile: bytes | None) -> Image.Image:
    if profile:
        try:
            source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
            if not (source.profile.profile_description or "").startswith("sRGB"):
                converted = ImageCms.profileToProfile(picture, source, ImageCms.createProfile("sRGB"), outputMode="RGB")
                picture = converted or picture
        except (ImageCms.PyCMSError, OSError):
            pass  # browsers also ignore a profile that is broken or made for another colour model
    return picture.convert("RGB")
