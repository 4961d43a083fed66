import itertools

import polars as pl
import pytest
import tiny_vlms


@pytest.fixture(scope="session")
def colours(tmp_path_factory):
    """A tiny Qwen3-VL, and a task that needs the picture: a query is met by the colour that it names."""
    folder = tmp_path_factory.mktemp("colours")
    tiny_vlms.save_qwen(folder / "qwen")
    items = [(f"{number}", colour) for number, colour in enumerate(list(tiny_vlms.COLOURS) * 12)]
    for item, colour in items:
        tiny_vlms.picture(int(item), (64, 64), colour).save(folder / f"{item}.png")
    pl.DataFrame([{"item_id": item, "image": f"{item}.png"} for item, _ in items]).write_csv(folder / "items.csv")
    labels = pl.DataFrame(
        {"query": asked, "item_id": item, "label": 3 if asked == colour else 0}
        for (item, colour), asked in itertools.product(items, tiny_vlms.COLOURS)
    )
    labels.head(-27).write_csv(folder / "labels.csv")
    labels.tail(27).write_csv(folder / "holdout.csv")
    return folder
