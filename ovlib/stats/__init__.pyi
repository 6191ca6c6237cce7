from .intervals import compute_exact_interval as compute_exact_interval
from .kappa import Agreement as Agreement, agreement as agreement, compute_cohen_kappa as compute_cohen_kappa
from .paired import (
    Effect as Effect,
    Estimate as Estimate,
    combine_estimates as combine_estimates,
    estimate_contrast as estimate_contrast,
    estimate_paired_effect as estimate_paired_effect,
)
from .roc import (
    Comparison as Comparison,
    compute_auc as compute_auc,
    compute_auc_correlation as compute_auc_correlation,
    compute_auc_interval as compute_auc_interval,
    compute_auc_standard_error as compute_auc_standard_error,
    delong_test as delong_test,
    hanley_mcneil_test as hanley_mcneil_test,
)
from .summary import (
    METRICS as METRICS,
    summarize_classes as summarize_classes,
    summarize_predictions as summarize_predictions,
)
