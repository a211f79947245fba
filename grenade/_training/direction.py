"""Whether a monitored figure should rise or fall, as far as its name tells."""

import re
from typing import Literal, TypeAlias

from grenade._base.warnings import warn

Mode: TypeAlias = Literal["min", "max"]

_RISING = (
    "acc|accuracy|auc|auroc|auprc|aucpr|ap|map|f1|fbeta|precision|recall|sensitivity|specificity"
    "|r2|iou|miou|dice|jaccard|mcc|kappa|correlation|bleu|rouge|psnr|ssim|ndcg|mrr|reward|score"
)
_FALLING = (
    "loss|logloss|cost|error|err|mse|rmse|msle|rmsle|mae|mape|smape|nll|crossentropy|perplexity"
    "|ppl|wer|cer|brier"
)
_REVERSING = "neg|negative|negated|minus|inv|inverse|gap|drop"


def mode_for(name: str, callback: str) -> Mode:
    """Warns where it has to guess."""
    words = re.findall(r"[a-z]+\d*", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())

    def has(pattern: str, among: list[str]) -> bool:
        return any(re.fullmatch(rf"({pattern})\d*", word) for word in among)

    rises, falls = has(_RISING, words), has(_FALLING, words)
    if not (has(_REVERSING, words) or re.match(r"1? ?-", name)):
        if falls and (not rises or has("loss|error", words[-1:])):
            return "min"
        if rises and not falls:
            return "max"
    guess: Mode = "max" if name.endswith("score") else "min"
    warn(
        f"{callback} cannot tell whether {name!r} should rise or fall, and takes"
        f' mode="{guess}": pass mode="min" or mode="max"'
    )
    return guess
