"""Run faiss_program.py as it is, and then with its one import changed."""

from pathlib import Path

source = Path(__file__).with_name("faiss_program.py").read_text(encoding="utf-8")
for line in ("import faiss", "import tash_index.faiss as faiss"):
    print(line)
    exec(source.replace("\nimport faiss\n", f"\n{line}\n"), {"__name__": "__main__"})
