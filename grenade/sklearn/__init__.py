"""scikit-learn estimators, with the arguments of its `MLPClassifier` and `MLPRegressor`."""

try:
    import sklearn as _sklearn  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "grenade.sklearn needs scikit-learn, which is not installed: pip install scikit-learn",
        name="sklearn",
    ) from error

from grenade.sklearn._classifier import GrenadeClassifier
from grenade.sklearn._regressor import GrenadeRegressor

__all__ = ["GrenadeClassifier", "GrenadeRegressor"]
