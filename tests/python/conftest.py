import pytest

pytest.register_assert_rewrite("built", "command", "operator_cases", "simulator")


@pytest.fixture
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
