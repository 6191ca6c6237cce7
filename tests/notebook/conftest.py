from tests.plots.conftest import isolated_matplotlib as isolated_matplotlib
