"""Synchronous data-parallel training over MPI. mpi4py is imported only for a communicator."""

from typing import TYPE_CHECKING, TypeAlias

from grenade._running.average import Average
from grenade._running.weights import Weights
from grenade._training.distributed.team import Team
from grenade._training.stepper import Setup, Stepper

if TYPE_CHECKING:
    from mpi4py import MPI

    Communicator: TypeAlias = MPI.Intracomm
else:
    Communicator = object

__all__ = ["Communicator", "Team", "stepper_for", "team_for"]


def team_for(communicator: Communicator | None) -> Team:
    if communicator is None:
        return Team()
    from grenade._training.distributed.ranks import Ranks

    ranks = Ranks(communicator)
    return ranks if ranks.size > 1 else Team()


def stepper_for(team: Team, weights: Weights, setup: Setup, average: Average | None) -> Stepper:
    if team.size == 1:
        return Stepper(weights, setup, average)
    from grenade._training.distributed.ranks import Ranks
    from grenade._training.distributed.stepper import ShardStepper

    assert isinstance(team, Ranks)
    return ShardStepper(team, weights, setup, average)
