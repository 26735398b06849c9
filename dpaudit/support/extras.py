"""The oldest releases of optional libraries with which an audit is sound.

pip applies an extra's floor only if that extra is asked for, and the library may be there already.
"""

from importlib import metadata

from dpaudit.errors import UsageError

FLOORS = {
    "dp-accounting": ("0.7", "understate the leak of a replaced record"),
    "distributed": ("2024.3", "may run a lost task again without saying so"),
}


def require_recent(library: str, version: str | None = None, where: str = "Here") -> None:
    """Refuse a version below the floor. By default it is the one that is installed."""
    from packaging.version import Version

    floor, fault = FLOORS[library]
    if version is None:
        version = next((found.version for found in metadata.distributions(name=library)), None)
    if version is None or Version(version) < Version(floor):
        raise UsageError(
            f"{where}, the version of {library} is {version or 'unknown'}, and releases before "
            f"{floor} {fault}. Upgrade it: pip install '{library}>={floor}'"
        )
