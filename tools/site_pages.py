"""MkDocs hooks: the README, the changelog and the examples become pages beside those of docs/."""

import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parent.parent

LINKS = {
    r"docs/": "",
    r"\.\./README\.md": "index.md",
    r"(\.\./)?CHANGELOG\.md": "changelog.md",
    r"LICENSE": "licence.txt",
    r"(?:\.\./)?examples/(\w+)\.py": r"examples/\1.md",
    r"examples/(?=\))": "examples/index.md",
}
"""How a link begins in the repository, and in the site."""


def on_files(files: Files, config: MkDocsConfig) -> Files:
    pages = {
        "index.md": (ROOT / "README.md").read_text("utf-8"),
        "changelog.md": (ROOT / "CHANGELOG.md").read_text("utf-8"),
        "licence.txt": (ROOT / "LICENSE").read_text("utf-8"),
        "examples/index.md": "# Examples\n\n",
    }
    for path in sorted(ROOT.glob("examples/*.py")):
        source = path.read_text("utf-8")
        pages[f"examples/{path.stem}.md"] = f"# {path.name}\n\n```python\n{source}```\n"
        pages["examples/index.md"] += f"- [{path.name}]({path.stem}.md)\n"
    for name, text in pages.items():
        files.append(File.generated(config, name, content=text))
    return files


def on_page_markdown(markdown: str, **_: object) -> str:
    for old, new in LINKS.items():
        markdown = re.sub(rf"(?<=\]\(){old}", new, markdown)
    return markdown
