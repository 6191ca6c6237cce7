from . import protocols as protocols
from .exercises import check_answer as check_answer, check_function as check_function
from .localization import (
    binarize_region_labels as binarize_region_labels,
    compare_with_chance as compare_with_chance,
    compute_target_shares as compute_target_shares,
)
from .modern import encode_with_last_layer as encode_with_last_layer, make_contenders as make_contenders
from .protocols import (
    evaluate_majority_class as evaluate_majority_class,
    list_level_sets as list_level_sets,
    select_by_inner_score as select_by_inner_score,
    select_by_test_score as select_by_test_score,
)
from .published import load_published_table as load_published_table
from .ratings import report_ratings as report_ratings
from .startup import (
    load_two_class_study as load_two_class_study,
    start_notebook as start_notebook,
    start_recorded_notebook as start_recorded_notebook,
    start_two_class_notebook as start_two_class_notebook,
)
from .widgets import show_interactive_plot as show_interactive_plot
