from .audit import plot_claims as plot_claims, plot_mixtures as plot_mixtures
from .comparisons import (
    plot_estimates as plot_estimates,
    plot_paired_comparison as plot_paired_comparison,
    plot_published_curves as plot_published_curves,
)
from .map_files import assign_output_names as assign_output_names
from .method import (
    make_selection_zooms as make_selection_zooms,
    plot_bag as plot_bag,
    plot_codes as plot_codes,
    plot_descriptor as plot_descriptor,
    plot_pipeline as plot_pipeline,
    plot_training_history as plot_training_history,
    plot_tree as plot_tree,
)
from .metrics import (
    plot_confusion as plot_confusion,
    plot_kappa_matrix as plot_kappa_matrix,
    plot_roc as plot_roc,
)
from .regions import (
    plot_alternation as plot_alternation,
    plot_bags as plot_bags,
    plot_features as plot_features,
    plot_lab as plot_lab,
    plot_nuclei as plot_nuclei,
    plot_plane as plot_plane,
    plot_witnesses as plot_witnesses,
)
from .saliency import (
    Case as Case,
    plot_cases as plot_cases,
    plot_maps as plot_maps,
)
from .tables import (
    format_effect as format_effect,
    format_interval as format_interval,
    format_kappas as format_kappas,
    format_metric as format_metric,
    tabulate_effects as tabulate_effects,
    tabulate_estimates as tabulate_estimates,
    tabulate_metrics as tabulate_metrics,
)
from .tissue import (
    get_patch_mpp as get_patch_mpp,
    get_path_to_node as get_path_to_node,
    make_mosaic as make_mosaic,
    make_zoom as make_zoom,
    plot_image as plot_image,
    plot_mask as plot_mask,
    plot_pyramid as plot_pyramid,
    plot_zooms as plot_zooms,
    read_crops as read_crops,
)
from .words import (
    plot_filters as plot_filters,
    plot_top_words as plot_top_words,
    plot_word_activations as plot_word_activations,
    plot_words as plot_words,
)
