"""What a user does first, with an installed gbias: analyze, attach with a saved run, and `gbias report`."""

import base64
import gzip
import re
import subprocess
import sys
from pathlib import Path

import plotly.offline
import torch
from e3nn import o3

import gbias


def main():
    assert Path(gbias.__file__).is_relative_to(sys.prefix), f"{gbias.__file__} is not an installed copy"
    torch.manual_seed(0)
    model, x = o3.TensorSquare("8x0e + 8x1o", "1x0e"), torch.randn(64, 32)
    result = gbias.analyze(model, x)
    print(result)
    # One scalar block and one of three rows, each of full rank: 1 + 3·3.
    assert (result.group.name.startswith("O(3)"), result.spectrum.rank().unique().tolist()) == (True, [10])

    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    with gbias.attach(model, every=5, path="run.gbias") as probe:
        for _ in range(11):
            optimizer.zero_grad()
            (model(x) - x[:, :1] ** 2).square().mean().backward()
            optimizer.step()
    run = gbias.load("run.gbias")
    assert [record.step for record in run] == [0, 5, 10]
    torch.testing.assert_close(run[-1].norm, probe.history[-1].norm)

    subprocess.run([Path(sys.executable).with_name("gbias"), "report", "run.gbias"], check=True)
    page = Path("run.html").read_text(encoding="utf-8")
    scripts = list(Path(gbias.__file__).with_name("report").glob("page/*.js"))
    assert scripts
    assert all(script.read_text(encoding="utf-8") in page for script in scripts)
    library = gzip.decompress(base64.b64decode(re.search(r'id="library"[^>]*>([^<]*)', page)[1]))
    assert library.decode() == plotly.offline.get_plotlyjs()


if __name__ == "__main__":
    main()
