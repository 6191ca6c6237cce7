from ovlib.plots.style import CLASS_COLORS, get_class_colors


def test_get_class_colors_is_unique_and_order_invariant():
    classes = ["HGSC", "rest", *"abcdefghi"]
    colors = get_class_colors(classes)
    assert len(set(colors.values())) == len(classes)
    assert colors == get_class_colors(classes[::-1]) and colors["HGSC"] == CLASS_COLORS["HGSC"]
