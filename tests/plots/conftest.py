import matplotlib.pyplot as plt
import pytest


@pytest.fixture(autouse=True)
def isolated_matplotlib():
    with plt.rc_context():
        yield
    plt.close("all")
