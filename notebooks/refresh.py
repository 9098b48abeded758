"""Run the notebooks and store their outputs, then check that each still shows what it teaches.

python notebooks/refresh.py [NOTEBOOK ...]
"""

import sys
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

HERE = Path(__file__).resolve().parent


def is_empty(output):
    return output.output_type == "display_data" and not any(output.data.values())


def refresh(path):
    notebook = nbformat.read(path, as_version=4)
    for cell in notebook.cells:
        if cell.cell_type == "code":  # a cell that is skipped must not keep a widget
            cell.update(outputs=[], execution_count=None)
    NotebookClient(
        notebook,
        record_timing=False,
        store_widget_state=False,
        resources={"metadata": {"path": path.parent}},
    ).execute()
    for cell in notebook.cells:
        cell.metadata = {"tags": tags} if (tags := cell.metadata.get("tags")) else {}
        if cell.cell_type == "code":  # on a slow machine, a progress bar leaves an empty output
            cell.outputs = [out for out in cell.outputs if not is_empty(out)]
    notebook.metadata = {
        "kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"},
        "language_info": {"name": "python"},
    }
    nbformat.write(notebook, path)


if __name__ == "__main__":
    stored = [*HERE.glob("*.ipynb"), *HERE.glob("[!.]*/*.ipynb")]
    for path in [Path(name).resolve() for name in sys.argv[1:]] or sorted(stored):
        print(path.name, flush=True)
        refresh(path)
    sys.exit(pytest.main(["-q", str(HERE.parent / "tests/notebooks/test_stored_outputs.py")]))
