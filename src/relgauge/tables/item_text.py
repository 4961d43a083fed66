"""The text that a judge or a rater may read of an item: which columns, and their words without markup.

Catalogues also hold suppliers' addresses, costs and internal notes, and tables of labels hold the answer. So a column
is read only if its name is known to describe an item to a searcher, or if `--columns text=` asks for it.
"""

import re

import polars as pl

from relgauge.common.errors import InputError
from relgauge.tables.shapes import listed, plain
from relgauge.tables.table import Table

TITLES = ("title", "producttitle", "productname", "itemtitle", "itemname", "name")  # the likeliest first

# A known name is a word of _CONTENT, with any _PREFIXES before it and _SUFFIXES after it: product_brand_name_de.
_MEASUREMENTS = "size dimension width height length depth diameter weight capacity volume power voltage year model"
_CONTENT = """
    title subtitle name headline heading description desc text body content passage doc document abstract summary
    snippet excerpt overview synopsis plot caption alt transcript paragraph section chunk
    brand manufacturer make category categories subcategory subcategories taxonomy breadcrumb class department
    collection type genre topic tag keyword board bullet bulletpoint feature highlight spec specification attribute
    option colour color material fabric pattern style fit shape finish flavour flavor scent gender agegroup season
    occasion usage condition ingredient cuisine author artist album director cast actor publisher
    titel bezeichnung beschreibung marke hersteller kategorie farbe größe titre nom marque catégorie couleur taille
    matière título titulo nombre descripción descripcion marca categoría categoria talla nome descrição descricao cor
    titolo descrizione colore naam omschrijving beschrijving merk kleur nazwa opis marka kategori renk
    название наименование описание бренд категория цвет 标题 名称 名 描述 品牌 分类 类别 颜色 タイトル 説明 ブランド
    カテゴリ カテゴリー 色 제목 상품명 설명 브랜드 카테고리 색상
"""
_PREFIXES = """
    product item article listing pin doc document page post video movie book recipe job course passage catalog variant
    link landing image display main primary secondary base master parent sub top leaf root short long full plain
    original meta seo google web metadata data field attribute attr property properties spec detail payload content
    shoe screen pack net release produkt artikel kurz lang 商品 产品
"""
_SUFFIXES = """
    name title text txt html value list path tree hierarchy level lvl l family group short long full plain raw
    clean t ss en de fr es it pt nl pl tr ru sv da fi cs ja jp zh cn ko ar us gb uk eu mm cm in kg g lb ml
"""


def _any_of(words: str) -> str:
    return f"(?:(?:{'|'.join(map(plain, words.split()))})s?)"


_DESCRIBES_ITEM = re.compile(
    rf"{_any_of(_PREFIXES)}{{0,3}}{_any_of(_CONTENT + _MEASUREMENTS)}(?:{_any_of(_SUFFIXES)}|\d){{0,4}}"
    # Every shop has its own attributes: attributes.heel_height.
    r"|(?:attribute|spec|specification)s(?!.*(?:cost|price|margin|supplier|seller|vendor|mail|phone|note|internal))\w+"
)
_MEASUREMENT = re.compile(rf"{_any_of(_PREFIXES)}{{0,3}}{_any_of(_MEASUREMENTS + ' option')}{_any_of(_SUFFIXES)}?")
# In a table of labels these could be the query or the grade, so only a catalogue's are read.
_DESCRIBES_CATALOGUE_ITEM = re.compile(r"question|answer|(top|(top|high|highly)?engage(d|ment)(derived)?)queries")

_TAGS = (
    "a|article|b|big|blockquote|body|br|center|code|dd|div|dl|dt|em|figure|font|h[1-6]|hr|html|i|iframe|img|li|mark"
    "|meta|ol|p|pre|script|section|small|span|strong|style|sub|sup|table|tbody|td|th|thead|tr|u|ul"
)
# Other text in angle brackets, such as "<M>" or "vector<int>", is not markup.
_TAG = rf"(?i)<({_TAGS})(\s+[\w:-]+\s*=[^<>]*)?\s*/?>|</[a-z][\w:]*>|<!--|<!\[CDATA\["
_ENTITY = r"&(#\d{1,7}|#[xX][\da-fA-F]{1,6}|[a-zA-Z]\w{1,31});"
_BLOCK_TAG = r"(?i)</?(p|br|hr|div|li|ul|ol|dd|dt|h[1-6]|table|tr|td|th|section|article|blockquote|pre)\b"


def text_columns(table: Table) -> list[str]:
    """The columns to read, in the order in which a judge gets them."""
    if asked := table.renames.get("text"):
        chosen = [column for name in asked for column in table.others if plain(column) == plain(name)]
        if len(chosen) < len(asked) and not table.has("label") and any(asked):
            raise InputError(f"{table.name} lacks a column of --columns text. It has {listed(table.others)}")
        return chosen
    schema = table.rows.collect_schema()
    chosen = [
        column
        for column in table.others
        if _describes_item(plain(column), in_catalogue=not table.has("label"))
        and (plain(column) in TITLES or _can_be_text(schema[column], column))
    ]
    # The title comes first, since a judge may truncate the text. Sorting keeps labels independent of column order.
    places = {title: place for place, title in enumerate(TITLES)}
    return sorted(chosen, key=lambda name: (places.get(plain(name), len(places)), "description" not in name, name))


def is_measurement(column: str) -> bool:
    """Whether a bare number in this column, such as size 42, tells a searcher something."""
    return bool(_MEASUREMENT.fullmatch(plain(column)))


def _can_be_text(dtype: pl.DataType, column: str) -> bool:
    is_text = dtype in (pl.String, pl.Categorical, pl.Enum, pl.List(pl.String))
    return is_text or (dtype.is_numeric() and is_measurement(column))


def _describes_item(name: str, *, in_catalogue: bool) -> bool:
    return bool(_DESCRIBES_ITEM.fullmatch(name) or (in_catalogue and _DESCRIBES_CATALOGUE_ITEM.fullmatch(name)))


def without_markup(texts: pl.Series) -> pl.Series:
    """HTML as the text that a browser shows. Text with no markup is unchanged, and so keeps its stored labels."""
    if texts.dtype == pl.List:
        marked = _marked_up(texts.explode())
        return texts.list.eval(pl.element().replace(marked, _shown(marked)).drop_nulls()) if len(marked) else texts
    marked = _marked_up(texts)
    return texts.replace(marked, _shown(marked)) if len(marked) else texts


def _marked_up(texts: pl.Series) -> pl.Series:
    return texts.filter(texts.str.contains(_TAG) | texts.str.contains(_ENTITY)).unique()


def _shown(marked: pl.Series) -> pl.Series:
    from lxml import etree

    parser = etree.HTMLParser(encoding="utf-8", no_network=True, huge_tree=True)

    def text_of(html: str) -> str:
        root = etree.fromstring(f"<body>{html}".encode(), parser)
        etree.strip_elements(root, "script", "style", with_tail=False)
        return str(root.xpath("string()"))

    texts = marked
    for _ in range(2):  # feeds often escape their HTML once more
        has_tags, has_entities = texts.str.contains(_TAG), texts.str.contains(_ENTITY)
        spaced = texts.str.replace_all(r"<!\[CDATA\[|\]\]>", "").str.replace_all(_BLOCK_TAG, " $0")
        html = spaced.zip_with(has_tags, texts.str.replace_all("<", "&lt;", literal=True))
        cells = zip(texts, html, has_tags | has_entities, strict=True)
        texts = pl.Series([text_of(source) if is_marked else text for text, source, is_marked in cells])
    return texts.str.replace_all(r"\s+", " ").str.strip_chars().replace("", None)
