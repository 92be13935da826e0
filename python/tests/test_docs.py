import re
from pathlib import Path


def test_the_examples_of_the_manual_run():
    page = (Path(__file__).parents[2] / "docs" / "python.md").read_text(encoding="utf-8")
    # Those that need PyTorch, GPUs or several machines are left out.
    blocks = [b for b in re.findall(r"```python\n(.*?)```", page, re.DOTALL) if not re.search("torch|CUDA|/srv", b)]
    assert len(blocks) >= 2
    names = {}
    exec("\n".join(blocks), names)  # noqa: S102
    names["test_the_split_matches"]()
