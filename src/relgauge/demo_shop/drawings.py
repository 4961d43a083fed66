"""Product pictures, drawn from outlines on a square of 100 by 100."""

from PIL import Image, ImageColor, ImageDraw

SIDE = 224
_SCALE = 6  # drawn large and then shrunk, for smooth edges
_INK = "#2b2b33"

# Each part is a paint and a polygon's corners, back to front. "body" takes the product's colour and pattern, and
# "cord" is an open line.
OUTLINES = {
    "t-shirt": [("body", "36,16 42,22 50,24 58,22 64,16 78,22 92,40 80,48 72,39 72,86 28,86 28,39 20,48 8,40 22,22")],
    "dress": [
        ("body", "39,8 44,8 46,17 50,20 54,17 56,8 61,8 64,24 59,41 82,88 66,92 50,93 34,92 18,88 41,41 36,24"),
        (_INK, "41,39 59,39 60,43 40,43"),
    ],
    "trousers": [
        ("body", "32,9 68,9 72,34 74,92 57,92 50,37 43,92 26,92 28,34"),
        ("cord", "32,15 68,15"),
        ("cord", "50,15 50,30"),
    ],
    "sneakers": [
        ("body", "10,34 16,33 22,40 32,40 40,29 46,32 64,48 84,53 92,59 93,64 8,64"),
        ("white", "7,63 94,63 93,70 88,73 10,73 7,70"),
        *(("cord", f"{x},{y} {x - 5},{y + 6}") for x, y in ((47, 34), (53, 39), (59, 44))),
    ],
    "boots": [
        ("body", "24,10 54,10 53,54 60,63 80,69 87,75 87,81 22,81 22,68 26,54"),
        (_INK, "21,80 88,80 88,86 50,86 39,84 39,91 22,91"),
        *(("cord", f"53,{y} 45,{y}") for y in (22, 31, 40, 49)),
    ],
    "high heels": [
        (_INK, "13,42 25,46 21,60 20,82 17,82 16,58"),
        ("body", "18,18 28,32 44,52 56,62 68,63 84,71 94,80 76,82 52,81 44,73 35,57 25,47 13,43 11,32"),
    ],
    "handbag": [
        ("cord", "35,42 36,28 41,18 50,14 59,18 64,28 65,42"),
        ("body", "21,40 79,40 88,80 84,85 16,85 12,80"),
        ("cord", "20,46 50,60 80,46"),
        ("gold", "46,56 54,56 54,65 46,65"),
    ],
    "backpack": [
        ("cord", "42,17 44,8 56,8 58,17"),
        ("body", "15,58 85,58 85,84 15,84"),
        ("body", "23,36 27,23 37,16 63,16 73,23 77,36 78,86 73,91 27,91 22,86"),
        ("body", "32,58 68,58 68,83 32,83"),
        ("cord", "32,65 68,65"),
        ("cord", "30,44 33,29 41,24 59,24 67,29 70,44"),
    ],
    "suitcase": [
        ("cord", "41,30 41,7 59,7 59,30"),
        *((_INK, f"{x},86 {x + 8},86 {x + 7},94 {x + 1},94") for x in (30, 62)),
        ("body", "28,28 72,28 76,32 76,83 72,87 28,87 24,83 24,32"),
        *(("cord", f"{x},37 {x},78") for x in (38, 50, 62)),
    ],
    "mug": [
        ("body", "66,33 80,33 88,41 89,56 81,67 66,70 66,62 77,60 81,54 81,44 77,41 66,41"),
        ("body", "18,24 68,24 68,74 62,81 43,83 24,81 18,74"),
        ("#5a3a26", "18,24 26,20 43,18 60,20 68,24 60,28 43,30 26,28"),
    ],
    "lamp": [
        ("gold", "48,48 52,48 52,83 66,87 67,91 33,91 34,87 48,83"),
        ("body", "35,10 65,10 79,49 50,52 21,49"),
        ("cord", "62,51 62,64"),
    ],
    "sofa": [
        *((_INK, f"{x},70 {x + 5},70 {x + 4},78 {x + 1},78") for x in (13, 82)),
        ("body", "14,31 18,27 82,27 86,31 86,56 14,56"),
        ("body", "15,53 85,53 85,71 15,71"),
        *(("body", f"{x},47 {x + 3},44 {x + 10},44 {x + 13},47 {x + 13},71 {x},71") for x in (5, 82)),
        ("cord", "50,27 50,62"),
        ("cord", "18,62 82,62"),
    ],
}


def draw(kind: str, colour: str, pattern: str) -> Image.Image:
    size = (100 * _SCALE, 100 * _SCALE)
    picture, cloth = Image.new("RGB", size, "#f7f7f5"), _cloth(size, colour, pattern)
    pen = ImageDraw.Draw(picture)
    for paint, corners in OUTLINES[kind]:
        points = [tuple(int(value) * _SCALE for value in corner.split(",")) for corner in corners.split()]
        if paint == "body":
            shape = Image.new("1", size)
            ImageDraw.Draw(shape).polygon(points, 1)
            picture.paste(cloth, mask=shape)
        elif paint != "cord":
            pen.polygon(points, paint)
        pen.line(points if paint == "cord" else points + points[:2], _INK, _SCALE, joint="curve")
    return picture.resize((SIDE, SIDE), Image.Resampling.BICUBIC)


def _cloth(size: tuple[int, int], colour: str, pattern: str) -> Image.Image:
    cloth, step = Image.new("RGB", size, colour), 9 * _SCALE
    pen, light = ImageDraw.Draw(cloth), tuple((level + 765) // 4 for level in ImageColor.getrgb(colour))
    for row, y in enumerate(range(0, size[1], step)):
        if pattern == "striped":
            pen.line([(0, y), (size[0], y)], light, step // 3)
        elif pattern == "polka dot":
            for x in range(row % 2 * step // 2, size[0], step):
                pen.circle((x, y), step / 5, light)
    return cloth
