"""What a judge or a rater may read of an item, and which of its rows."""

import polars as pl
import pytest

from relgauge import InputError
from relgauge.common.text import collected_notices
from relgauge.tables.items import items_for_pairs, read_items, text_fields
from relgauge.tables.labels import read_labels

DESCRIBING = (
    "Title,productDisplayName,product_description,Body (HTML),bullet_points,brand_name,category_l2,Categories,colour,"
    "baseColour,material,tags,link_title,landing page description,board_titles,engaged_queries,title_de,title_t,"
    "attributes.heel_height,metadata.author,Produktname,Beschreibung,商品名,text,contents"
)
PRIVATE = (
    "seller_email,supplier,supplier_name,seller.name,supplier.description,internal_notes,internal_description,notes,"
    "unit_cost,query,queries,search_term,label,brand_id,customer_name,contact,attributes.supplier_phone,review_text,"
    "cost_category,margin_class,username,first_name,warehouse,vendor,comment"
)


def fields(**columns):
    return text_fields(read_items(pl.DataFrame({"item_id": ["a"], **{k: [v] for k, v in columns.items()}}), None))[0]


def test_only_columns_that_describe_an_item_are_read_and_the_run_says_which():
    with collected_notices() as notices:
        read = fields(**dict.fromkeys(DESCRIBING.split(","), "public"), **dict.fromkeys(PRIVATE.split(","), "secret"))
    assert sorted(read) == sorted(DESCRIBING.lower().split(","))
    assert "read 'title', " in notices[0] and "and not 'seller_email', " in notices[0]


def test_other_columns_can_be_chosen():
    items = pl.DataFrame({"sku": "a", "title": "Hat", "blurb": "<i>Warm</i>"})
    assert text_fields(read_items(items, None, columns=["text=blurb"])) == [{"blurb": ["Warm"]}]


def test_a_table_of_labels_does_not_give_away_its_answer():
    row = {"query": "hat", "item_id": "a", "label": 5, "title": "Hat", "answer": "yes", "why": "a hat", "verdict": "ok"}
    assert text_fields(read_labels(pl.DataFrame(row))) == [{"title": ["Hat"]}]


@pytest.mark.parametrize(
    ("html", "text"),
    [
        ("<p>Made of <b>oak</b>.</p><ul><li>Tall</li><li>Wide</li></ul>", "Made of oak. Tall Wide"),
        ('<style>p {color: red}</style><a href="x" title="a > b">Oak</a><script>go()</script><!-- draft -->', "Oak"),
        ("Salt &amp; pepper &#8211; caf&eacute;&nbsp;size <M>", "Salt & pepper – café size <M>"),
        ("&lt;p&gt;Salt &amp;amp; pepper&lt;/p&gt;", "Salt & pepper"),
        ("<![CDATA[One<BR/>two]]>", "One two"),
        ("<div>" * 1000 + "deep", "deep"),
    ],
    ids=["tags", "hidden", "entities", "escaped twice", "cdata", "deep"],
)
def test_markup_is_removed(html, text):
    assert fields(title=html, tags=[html, "<br>", "plain"], description="<p> </p>") == {
        "title": [text],
        "tags": [text, "plain"],
    }


@pytest.mark.parametrize("text", ["vector<int>  a<b and c>d", "AT&T; R&D  <3", "Size <M>\n\nfits 5 < x > 3"])
def test_text_without_markup_is_unchanged(text):
    assert fields(title=text) == {"title": [text]}


ITEMS = pl.DataFrame(
    [("a", "de", "Hut"), ("a", "", "Hat"), ("b", "de", "Schuh"), ("c", "de", "Tasse"), ("c", "fr", "Tasse à thé")],
    ["item_id", "market", "title"],
    orient="row",
)


def test_a_pair_takes_its_own_markets_row_or_else_the_general_one():
    pairs = pl.DataFrame({"item_id": ["a", "a", "a", "b", "b", "z"], "market": ["fr", "de", None, "de", "fr", "de"]})
    assert items_for_pairs(ITEMS, pairs)["title"].to_list() == ["Hat", "Hut", "Hat", "Schuh", None, None]


def test_pairs_with_no_market_need_rows_that_agree():
    assert items_for_pairs(ITEMS, pl.DataFrame({"item_id": ["b", "a"]})).rows() == [("b", "Schuh"), ("a", "Hat")]
    with pytest.raises(InputError, match="'c' differs from market to market"):
        items_for_pairs(ITEMS, pl.DataFrame({"item_id": ["c"]}))
    assert items_for_pairs(ITEMS, pl.DataFrame({"item_id": ["c"]}), strict=False).rows() == [("c", "Tasse")]
