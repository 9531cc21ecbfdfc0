import pytest

from opsmith.runtime import cache


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("OPSMITH_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_an_entry_is_built_once_for_each_key():
    assert cache.cached("kernel", 1, lambda: b"one") == b"one"
    assert cache.cached("kernel", 2, lambda: b"two") == b"two"
    assert cache.cached("kernel", 1, lambda: b"again") == b"one"


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:-1], lambda data: data[:-1] + b"?"])
def test_a_damaged_entry_is_built_again(folder, damage):
    cache.cached("kernel", 1, lambda: b"one")
    (entry,) = folder.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert cache.cached("kernel", 1, lambda: b"fresh") == b"fresh"


def test_an_entry_under_another_s_name_is_not_believed(folder):
    cache.cached("a", 1, lambda: b"one")
    cache.cached("b", 2, lambda: b"two")
    first, second = sorted(folder.iterdir())
    second.write_bytes(first.read_bytes())
    assert cache.cached("b", 2, lambda: b"fresh") == b"fresh"


def test_a_cache_that_cannot_be_written_only_costs_time(folder):
    folder.write_text("a file where the folder should be")
    assert cache.cached("kernel", 1, lambda: b"one") == b"one"


def test_a_user_with_no_home_gets_no_cache(monkeypatch, tmp_path):
    for variable in ("OPSMITH_CACHE_DIR", "NUMBA_CACHE_DIR", "XDG_CACHE_HOME"):
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setattr("os.path.expanduser", lambda path: path)  # as it does when it finds none
    monkeypatch.chdir(tmp_path)
    assert cache.cached("kernel", 1, lambda: b"one") == b"one"
    assert list(tmp_path.iterdir()) == []


def digest(source):
    namespace = {}
    exec(source, namespace)
    return cache.function_digest(namespace["kernel"])


@pytest.mark.parametrize(
    "source",
    [
        "def kernel(x): return x + {}",
        "STEP = {}\ndef kernel(x): return x + STEP",
        "def step(): return {}\ndef kernel(x): return x + step()",
    ],
)
def test_a_function_s_digest_follows_what_it_does(source):
    assert digest(source.format("1")) == digest("\n\n" + source.format("1"))
    assert len({digest(source.format(number)) for number in ("1", "1.0", "2", "True")}) == 4
