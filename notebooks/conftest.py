"""nbval compares only the plain text of each output.

Pictures are laid out with the machine's own fonts, and a progress bar shows only where it is slow.
"""


def pytest_collectstart(collector):
    if collector.path.suffix == ".ipynb":
        collector.skip_compare += ("text/html", "image/svg+xml", "text/latex")
