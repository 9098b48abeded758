"""nbval compares only the text of each output.

Pictures are laid out with the machine's own fonts. A progress bar, which has a LaTeX form too, is
drawn only where the machine is slow.
"""


def pytest_collectstart(collector):
    if collector.path.suffix == ".ipynb":
        collector.skip_compare += ("text/html", "image/svg+xml", "text/latex")
