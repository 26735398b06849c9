"""Test claims of differential privacy."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dpaudit.accounting import as_claim as as_claim
    from dpaudit.claims import ZCDP as ZCDP
    from dpaudit.claims import ApproxDP as ApproxDP
    from dpaudit.claims import Claim as Claim
    from dpaudit.claims import GaussianDP as GaussianDP
    from dpaudit.claims import PrivacyProfile as PrivacyProfile
    from dpaudit.claims import PureDP as PureDP
    from dpaudit.composition import compose as compose
    from dpaudit.domains import Domain as Domain
    from dpaudit.engine.canaries import audit_canaries as audit_canaries
    from dpaudit.engine.preparing import audit as audit
    from dpaudit.engine.samples import audit_samples as audit_samples
    from dpaudit.errors import UsageError as UsageError
    from dpaudit.neighbors import L1 as L1
    from dpaudit.neighbors import AddRemove as AddRemove
    from dpaudit.neighbors import Linf as Linf
    from dpaudit.neighbors import Local as Local
    from dpaudit.neighbors import Replace as Replace
    from dpaudit.registry import mechanism as mechanism
    from dpaudit.registry import registered as registered
    from dpaudit.report.frames import to_dataframe as to_dataframe
    from dpaudit.result import Finding as Finding
    from dpaudit.result import Result as Result
    from dpaudit.testing import assert_private as assert_private

# Names load on first use, so that workers, `--help` and the pytest plugin import next to nothing.
_EXPORTS = {
    "accounting": ["as_claim"],
    "claims": ["ApproxDP", "Claim", "GaussianDP", "PrivacyProfile", "PureDP", "ZCDP"],
    "composition": ["compose"],
    "domains": ["Domain"],
    "engine.preparing": ["audit"],
    "engine.canaries": ["audit_canaries"],
    "engine.samples": ["audit_samples"],
    "errors": ["UsageError"],
    "neighbors": ["AddRemove", "L1", "Linf", "Local", "Replace"],
    "registry": ["mechanism", "registered"],
    "report.frames": ["to_dataframe"],
    "result": ["Finding", "Result"],
    "testing": ["assert_private"],
}
_MODULE_OF = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = list(_MODULE_OF)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'dpaudit' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"dpaudit.{_MODULE_OF[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
