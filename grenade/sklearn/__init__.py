"""scikit-learn estimators: two in the manner of its `MLPClassifier`, and two for raw frames."""

try:
    import sklearn as _sklearn  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "grenade.sklearn needs scikit-learn, which is not installed: pip install scikit-learn",
        name="sklearn",
    ) from error

from grenade._base.publishing import publish
from grenade.sklearn._classifier import GrenadeClassifier
from grenade.sklearn._regressor import GrenadeRegressor
from grenade.sklearn._tabular.estimators import TabularClassifier, TabularRegressor

__all__ = ["GrenadeClassifier", "GrenadeRegressor", "TabularClassifier", "TabularRegressor"]

publish(globals())
