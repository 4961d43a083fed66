import pytest
import tiny_vlms


@pytest.fixture(scope="session")
def qwen(tmp_path_factory):
    return tiny_vlms.save_qwen(tmp_path_factory.mktemp("qwen"))
