"""Interactive plots, with a static fallback for headless runs."""

from collections.abc import Callable
from typing import Any

import matplotlib.pyplot as plt
from IPython.display import display

from ovlib._utils.parallel import is_headless


def show_interactive_plot(draw: Callable[..., Any], **controls: Any) -> None:
    """Display a figure with a widget for each of its parameters.

    Parameters
    ----------
    draw : callable
        Creates a matplotlib figure. Its defaults initialize the widgets, and a headless run uses only those.
    **controls
        As for `ipywidgets.interact`: a (low, high, step) tuple gives a slider, and a list a dropdown.
    """
    if is_headless():
        draw()
        plt.show()
        return
    from ipywidgets import interactive

    panel = interactive(draw, **controls)
    for control in panel.children[:-1]:
        control.continuous_update = False
        control.style.description_width = "initial"
    display(panel)
