import logging

import pytest


@pytest.mark.filterwarnings("error::FutureWarning")
def test_prior_sensitivity_gives_its_diagnosis_in_the_table_alone(demo_fit, caplog, capsys):
    table = demo_fit.prior_sensitivity(demo_fit.posterior[["joint_scale"]])
    assert table.loc["joint_scale", "diagnosis"].startswith("potential")
    assert not caplog.records
    assert capsys.readouterr() == ("", "")
    assert not logging.getLogger("arviz_stats.psense").disabled
