import pytest

from kindred.formats.text_file import read_text
from kindred.model.errors import InputError

TEXTS = [
    "hunter2",
    "abcdef.0123456789\n",
    "max-share: 0.5\n",
    "redis-password: pä$§wörd\n",
    "source;target;weight\nweb;api;1\xa0234,5\n",
    "# “Größe” für 5 €\nmax-share: 0.5\n",
    "# coding: latin-1\nowner: André\n",
    "a: 1\n" * 3000 + "# é\n" + "b: 1\n" * 3000,
]
UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("encoding", [*UNICODE, "cp1252"])
def test_short_and_long_files_however_they_are_saved(tmp_path, encoding, newline):
    for text in TEXTS:
        (tmp_path / "f").write_text(text, encoding, newline=newline)
        assert read_text(tmp_path / "f", max_mib=1) == text


@pytest.mark.parametrize("encoding", ["cp1251", "shift_jis", "gbk"])
def test_another_code_page_garbles_only_the_comment(tmp_path, encoding):
    rows = "source,target,weight\nweb,api,1\nweb,db,20\n"
    (tmp_path / "f").write_text(f"# Трафик\n{rows}", encoding)
    assert read_text(tmp_path / "f", max_mib=1).partition("\n")[2] == rows


def test_a_picture_is_refused(tmp_path):
    (tmp_path / "f").write_bytes(b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\x10\0\0\0\x10\x08\x06")
    with pytest.raises(InputError, match="not a text file"):
        read_text(tmp_path / "f", max_mib=1)


@pytest.mark.parametrize("word", ["护凛画盾" * 9, "鑫淼焱垚犇" * 20, "订单服务的流量", "─" * 30])
@pytest.mark.parametrize("rows", [3, 20, 300])
def test_rare_characters_do_not_make_utf_8_another_encoding(tmp_path, word, rows):
    text = f"name: {word}\n" + "description: how many neighbours does a pod get?\n" * rows
    (tmp_path / "f").write_text(text, "utf-8")
    assert read_text(tmp_path / "f", max_mib=1) == text
