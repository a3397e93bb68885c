"""Keeps the import paths and names of earlier releases working. nvcre itself uses none of them."""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType

MODULES = {
    "cli.report.baseline": "controller.report.baseline",
    "cli.report.build": "controller.report.build",
    "cli.report.categories": "controller.report.categories",
    "cli.report.compatible": "controller.report.compatible",
    "cli.report.merge": "controller.report.merge",
    "cli.report.model": "api.report",
    "cli.report.privacy": "controller.report.privacy",
    "cli.report.retest": "controller.report.retest",
    "controller.deletion": "controller.certification.deletion",
    "controller.handle": "controller.certification.writer",
    "controller.mark_store": "controller.node_marks.store",
    "controller.marks": "controller.node_marks.reconciler",
    "controller.plan.bisection": "controller.isolation.bisection",
    "controller.plan.blame": "controller.results.blame",
    "controller.plan.category": "controller.admission.category",
    "controller.plan.children": "controller.model.children",
    "controller.plan.cluster_checks": "controller.admission.cluster_checks",
    "controller.plan.dcgm": "controller.admission.dcgm_checks",
    "controller.plan.endings": "controller.supervision.completion",
    "controller.plan.evidence": "controller.isolation.evidence",
    "controller.plan.fabric": "controller.isolation.topology",
    "controller.plan.findings": "controller.admission.findings",
    "controller.plan.fitness": "controller.rounds.fitness",
    "controller.plan.groups": "controller.rounds.groups",
    "controller.plan.isolation": "controller.isolation.search",
    "controller.plan.marks": "controller.node_marks.rules",
    "controller.plan.networks": "controller.admission.networks",
    "controller.plan.nics": "controller.admission.nics",
    "controller.plan.nodes": "controller.model.nodes",
    "controller.plan.objects": "controller.rounds.batches",
    "controller.plan.offline": "controller.admission.offline",
    "controller.plan.orders": "controller.supervision.actions",
    "controller.plan.outliers": "controller.isolation.outliers",
    "controller.plan.pairing": "controller.isolation.pairing",
    "controller.plan.planner": "controller.admission.planner",
    "controller.plan.records": "controller.model.records",
    "controller.plan.rehearsal": "controller.admission.dry_run",
    "controller.plan.rounds": "controller.rounds.next_round",
    "controller.plan.sentences": "controller.isolation.diagnosis",
    "controller.plan.spec_checks": "controller.admission.spec_checks",
    "controller.plan.starts": "controller.supervision.startup",
    "controller.plan.supervision": "controller.supervision.supervise",
    "controller.plan.survey": "controller.admission.survey",
    "controller.plan.targets": "controller.admission.targets",
    "controller.plan.tasks": "controller.tasks",
    "controller.plan.trials": "controller.isolation.trials",
    "controller.plan.verdict": "controller.results.verdict",
    "controller.pods": "controller.certification.pods",
    "controller.reconciler": "controller.certification.reconciler",
    "controller.run": "controller.certification.run",
    "controller.service": "controller.manager",
    "controller.surroundings": "controller.certification.dependents",
    "controller.turns": "controller.certification.node_locks",
    "controller.workflows": "controller.certification.workflows",
    "controller.world": "controller.cluster_cache",
}
"""From the old path to the new one, both within `nvcre`."""

NAMES = {
    "controller.handle": {"Handle": "CertificationWriter"},
    "controller.plan.category": {"Scene": "AdmissionContext"},
    "controller.plan.fitness": {
        name: f"controller.admission.usage.{name}" for name in ("ManyPods", "usage_by_node")
    },
    "controller.plan.orders": {"Orders": "BatchActions", "View": "BatchView"},
    "controller.plan.outliers": {"figure": "api.text.figure"},
    "controller.plan.records": {"Absence": "Exclusion"},
    "controller.plan.rehearsal": {"Rehearsal": "DryRun"},
    "controller.plan.sentences": {"Sentences": "Diagnosis"},
    "controller.plan.survey": {"together": "controller.tasks.together"},
    "controller.surroundings": {"Surroundings": "Dependents"},
    "controller.turns": {
        "Turns": "NodeLocks",
        "nodes_used": "controller.admission.claims.nodes_used",
    },
    "controller.workflows": {
        name: f"controller.certification.pods.{name}" for name in ("LOG_BYTES", "LOG_LINES")
    },
    "controller.world": {"World": "ClusterCache", "is_held": "has_finalizer"},
}
"""By old path, each old name's new one, with its module if that is another."""

_EMPTIED = "nvcre.controller.plan"


class Finder:
    """An old path gives the same module object as the new one."""

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if name == _EMPTIED:
            return ModuleSpec(name, None, is_package=True)
        moved = name.startswith("nvcre.") and name.removeprefix("nvcre.") in MODULES
        return ModuleSpec(name, self) if moved else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, placeholder: ModuleType) -> None:
        path = placeholder.__name__.removeprefix("nvcre.")
        sys.modules[placeholder.__name__] = module = import_module(f"nvcre.{MODULES[path]}")
        for old, new in NAMES.get(path, {}).items():
            home, _, name = new.rpartition(".")
            setattr(module, old, getattr(import_module(f"nvcre.{home or MODULES[path]}"), name))
