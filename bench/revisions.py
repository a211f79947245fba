"""Building the grenade package of a git revision, once."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from bench.process import cache_directory


def _run(command: list[str], directory: Path) -> str:
    variables = os.environ | {"CCACHE_BASEDIR": str(directory)}  # lets revisions share objects
    done = subprocess.run(command, cwd=directory, env=variables, capture_output=True, text=True)
    if done.returncode:
        raise ValueError(f"`{' '.join(command)}` failed:\n{(done.stdout + done.stderr)[-3000:]}")
    return done.stdout.strip()


def build(revision: str, repository: Path) -> Path:
    """A directory that holds that revision's compiled package and nothing else."""
    try:
        command = ["git", "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}"]
        commit = _run(command, repository)
    except ValueError:
        raise ValueError(f"{revision!r} is neither a result file nor a git revision") from None
    built = cache_directory() / "revisions" / f"{commit}-{sys.implementation.cache_tag}"
    if built.exists():
        return built

    print(f"building {revision} ({commit[:10]})", file=sys.stderr)
    built.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=built.parent) as scratch:
        source, finished = Path(scratch, "source"), Path(scratch, "finished")
        source.mkdir()
        finished.mkdir()
        _run(["git", "archive", f"--output={scratch}/source.tar", commit], repository)
        _run(["tar", "-xf", "../source.tar"], source)
        _run([sys.executable, "setup.py", "build_ext", "--inplace"], source)
        (source / "grenade").rename(finished / "grenade")
        finished.rename(built)  # last, so that an interrupted build is never reused
    return built
