"""What a run says about its settings before it starts."""

import pytest

import jaxdepth
from jaxdepth.training.plan import plan_data
from jaxdepth.training.starting import prepared


@pytest.mark.parametrize(
    ("overrides", "said"),
    [
        ([], False),
        (["height=64"], True),
        (["width=64"], True),
        (["height=64", "pose.downscale=1"], False),
        (["height=64", "pose.method=network"], False),
    ],
)
def test_alignment_on_too_few_pixels_is_pointed_out(overrides, said):
    lines = plan_data(prepared(jaxdepth.recipe("fast", overrides)), "synthetic").describe(1)
    assert any("only 32 pixels" in line for line in lines) == said
    assert any("pose.downscale" in line for line in lines) == said
