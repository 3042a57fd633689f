import json

import pytest

from kindred.formats import yaml_stream
from kindred.formats.yaml_edit import with_value
from kindred.model.errors import InputError

PATH = ("users", "ann", "config")
START = "# Zugang für 测试 🔑\nusers:\n- {name: bo, config: {token: other}}\n- name: ann  # hers\n"
USERS = {"users": [{"name": "ann", "config": {"id": "k", "token": "old"}}]}


@pytest.mark.parametrize(
    "text",
    [
        START + "  config:\n    token: old  # renewed\n    id: k\n",
        START + "  config:\n    id: k  # none yet\n",
        START + "  config:\n    token:\n    id: k\n",
        START + "  config:\n    token: >-\n      old\n    # next\n    id: k\n",
        START + "  config:\n    token: &token 'old'\n    id: k\n  copy: *token\n",
        START + "  base: &base {token: old}\n  config:\n    <<: *base\n    id: k\n",
        START + "  config: {id: k}\n",
        json.dumps(USERS),
        json.dumps(USERS, indent="\t"),
    ],
)
def test_only_the_value_changes(text):
    edited = with_value(text, PATH, "token", "1e3")
    *others, ann = yaml_stream.single(edited, name="f").value["users"]
    assert ann["config"] == {"id": "k", "token": "1e3"}
    assert all(user["config"] == {"token": "other"} for user in others)
    assert all(line.partition("#")[2] in edited for line in text.splitlines())


def test_a_path_that_is_gone_is_an_error():
    with pytest.raises(InputError, match=r"no users\.ann\.config"):
        with_value(START, PATH, "token", "new")
