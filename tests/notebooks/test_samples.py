import onnx
import pytest

import nbpasses as nbp
from nbpasses.samples import NAMES


@pytest.mark.parametrize("name", NAMES)
def test_a_sample_is_valid_and_shows_off_many_passes(name):
    model = nbp.sample(name)
    onnx.checker.check_model(model, full_check=True)
    report = nbp.optimize(model)
    assert report.changes["pass"].nunique() >= 6
    assert len(report.model.graph.node) < len(model.graph.node) / 2
    assert report.verify().ok


def test_an_unknown_sample_is_an_error_that_names_the_choices():
    with pytest.raises(nbp.OptionError, match="'convnet' or 'transformer'"):
        nbp.sample("../resnet")
