"""The matplotlib style and the colorblind-safe class colors that all figures share."""

import math
import zlib
from collections.abc import Iterable

import matplotlib as mpl
from cycler import cycler

# The Okabe-Ito palette without yellow (low contrast on white), followed by five of Paul Tol's colors.
BLUE, ORANGE, GREEN, RED, PINK, SKY = "#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9"
PALETTE = (BLUE, ORANGE, GREEN, RED, PINK, SKY, "#332288", "#999933", "#882255", "#44AA99", "#661100")
DARK_GRAY, GRAY, LIGHT_GRAY = "#24292F", "#7A828A", "#E4E7EB"

CLASS_COLORS = {
    "HGSC": RED,
    "EN": GREEN,
    "MC": BLUE,
    "LGSC": ORANGE,
    "CC": PINK,
    "UDH": BLUE,
    "DCIS": RED,
    "non-neoplastic": GREEN,
    "low-grade": BLUE,
    "high-grade": ORANGE,
    "carcinoma": RED,
    "rest": GRAY,
}


def use_style() -> None:
    """Set matplotlib's rcParams. Mathtext is disabled, because a class name such as `$5_$` is valid."""
    settings: dict = {
        "axes.axisbelow": True,
        "axes.edgecolor": GRAY,
        "axes.labelcolor": DARK_GRAY,
        "axes.prop_cycle": cycler(color=PALETTE),
        "axes.spines.right": False,
        "axes.spines.top": False,
        "axes.titlesize": 10.5,
        "figure.constrained_layout.use": True,
        "figure.dpi": 100,
        "figure.facecolor": "white",
        "figure.figsize": (6.4, 3.8),
        "figure.titlesize": 11.5,
        "font.size": 9.5,
        "grid.color": LIGHT_GRAY,
        "legend.fontsize": 9,
        "legend.frameon": False,
        "lines.linewidth": 1.8,
        "text.color": DARK_GRAY,
        "text.parse_math": False,
        "xtick.color": GRAY,
        "xtick.labelcolor": DARK_GRAY,
        "ytick.color": GRAY,
        "ytick.labelcolor": DARK_GRAY,
    }
    mpl.rcParams.update(settings)


def choose_scale_bar(max_length: float) -> tuple[float, str]:
    """Return the largest length of 1, 2 or 5 times a power of ten up to `max_length`, and it as microns."""
    magnitude = 10.0 ** math.floor(math.log10(max_length))
    length = max(n * magnitude for n in (1, 2, 5) if n * magnitude <= max_length * (1 + 1e-9))
    return length, f"{length / 1000:g} mm" if length >= 1000 else f"{length:g} µm"


def get_class_colors(classes: Iterable[str]) -> dict[str, str]:
    """Return a hex color for each class, independent of the order of `classes`.

    Built-in classes have fixed colors. Any other class takes the first unused color, starting at a palette
    index hashed from its name. Colors are distinct for up to ``len(PALETTE)`` classes.
    """
    classes = list(classes)
    colors: dict[str, str] = {}
    for name in sorted(set(classes), key=lambda name: (name not in CLASS_COLORS, str(name))):
        start = zlib.crc32(str(name).encode()) % 6
        candidates = [CLASS_COLORS.get(name, PALETTE[start]), *PALETTE[start:6], *PALETTE]
        unused = [color for color in candidates if color not in colors.values()]
        colors[name] = unused[0] if unused else PALETTE[len(colors) % len(PALETTE)]
    return {name: colors[name] for name in classes}
