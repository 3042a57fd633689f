"""What an agent says of the kernel's settings."""

from types import SimpleNamespace

from kindred.agent import node


def test_a_kernel_that_was_built_without_events_is_reported(tmp_path, monkeypatch):
    (tmp_path / "nf_conntrack_acct").write_text("1\n")
    monkeypatch.setattr(node, "SYSCTLS", tmp_path)
    monkeypatch.setattr(node, "own_addresses", list)
    table = SimpleNamespace(dump=list, ended=list, lost_events=0)
    health = node.Reporter(table, interval=30, sysctls=tmp_path).report().health
    assert (health.accounting, health.events) == (True, False)
