"""Whether a monitored figure should rise or fall."""

from typing import Literal, TypeAlias

Mode: TypeAlias = Literal["min", "max"]

_AVERAGED = "f1", "precision", "recall", "jaccard"
_SCORERS = {
    *("accuracy", "balanced_accuracy", "top_k_accuracy", "average_precision", "matthews_corrcoef"),
    *("roc_auc", "roc_auc_ovo", "roc_auc_ovo_weighted", "roc_auc_ovr", "roc_auc_ovr_weighted"),
    *(
        name + how
        for name in _AVERAGED
        for how in ("", "_macro", "_micro", "_samples", "_weighted")
    ),
    *("r2", "explained_variance", "d2_absolute_error_score", "d2_brier_score", "d2_log_loss_score"),
    *("neg_log_loss", "neg_brier_score", "neg_max_error", "neg_median_absolute_error"),
    *("neg_mean_absolute_error", "neg_mean_absolute_percentage_error"),
    *("neg_mean_squared_error", "neg_mean_squared_log_error"),
    *("neg_root_mean_squared_error", "neg_root_mean_squared_log_error"),
    *("neg_mean_gamma_deviance", "neg_mean_poisson_deviance"),
}
"""scikit-learn's, for classifiers and regressors. They all rise."""


def mode_for(name: str, callback: str) -> Mode:
    """For a name in the history."""
    figure = name.removeprefix("validation_").removeprefix("val_")
    if figure.partition("/")[0] == "loss":
        return "min"
    if figure.partition("/")[0] == "score" or figure in _SCORERS:
        return "max"
    raise ValueError(
        f"{callback} cannot tell whether {name!r} should rise or fall:"
        ' pass mode="min" or mode="max"'
    )
