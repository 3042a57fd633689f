import subprocess
from itertools import takewhile
from pathlib import Path

from kindred.sandbox.local_pods import KINDRED


def test_the_printed_lines_lead_to_the_shop_and_the_guides_tools():
    with subprocess.Popen([*KINDRED, "sandbox"], stdout=subprocess.PIPE, text=True) as sandbox:
        try:
            lines = takewhile(lambda line: "Ctrl-C" not in line, sandbox.stdout)
            script = "".join(line for line in lines if "export" in line)
            script += """HOME=$(dirname "$KUBECONFIG"); echo "$HOME" "$IMAGE"
                helm list -Aq; kindred --version >/dev/null; kubectl -n shop get pods -o name"""
            found = subprocess.check_output(
                ["sh", "-ec", script], env={"PATH": "/usr/bin:/bin"}, text=True
            )
        finally:
            sandbox.terminate()
    folder, image, *pods = found.split()
    assert (image, len(pods)) == ("unused", 36)
    assert not Path(folder).exists()
