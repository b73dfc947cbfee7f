"""Running the command line in the test's own process."""

import io

import pandas as pd
from click.testing import CliRunner

from metricfit.cli import main


def run(line, code=0, **options):
    result = CliRunner().invoke(main, line, catch_exceptions=False, **options)
    assert result.exit_code == code, result.output
    return result


def output_table(line):
    return pd.read_csv(io.StringIO(run(line).stdout))
