from pathlib import Path

from relgauge.demo_shop.shop import write_shop


def test_only_missing_files_are_written_again():
    write_shop(Path())
    log, edited = Path("log.csv").read_bytes(), [Path("treatment.csv"), Path("images/sku-100.jpg")]
    Path("log.csv").unlink()
    for path in edited:
        path.write_text("edited")
    write_shop(Path())
    assert Path("log.csv").read_bytes() == log
    assert [path.read_text() for path in edited] == ["edited", "edited"]
