"""nbval compares the text of each output. Pictures are laid out with the machine's own fonts."""


def pytest_collectstart(collector):
    if collector.path.suffix == ".ipynb":
        collector.skip_compare += ("text/html", "image/svg+xml")
