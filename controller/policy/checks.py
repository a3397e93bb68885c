"""Checks a policy's spec, and whether its nodes can run it."""

from collections.abc import Collection, Iterable
from contextlib import suppress

from pydantic import ValidationError

from nvcre.api import kinds, names
from nvcre.api.base import Object
from nvcre.api.catalog import Catalog
from nvcre.api.certification import CertificationSpec
from nvcre.api.documents import explain
from nvcre.api.policy import PolicyReason, PolicySpec
from nvcre.api.recipe import CatalogError, Installation, Site
from nvcre.api.records import Owner
from nvcre.api.text import clip, count
from nvcre.catalog.load import architecture_of
from nvcre.catalog.resolve import resolve
from nvcre.checks import check_of
from nvcre.controller.admission import gpus, targets
from nvcre.controller.admission.preflight import Preflight
from nvcre.controller.admission.spec_checks import check_spec
from nvcre.controller.model.daemon_sets import DaemonSet, lockout
from nvcre.controller.model.nodes import Node
from nvcre.controller.policy.state import Explanation, Policy
from nvcre.engine.groups import smallest_size
from nvcre.engine.retest import Retest

_RESERVED_TAINTS = "node.kubernetes.io/", names.FAILED_TAINT
MARKS_OFF = Explanation(
    PolicyReason.NODE_MARKS_OFF,
    "A policy keeps its findings in the node marks, which are off. Set the chart's "
    "nodeMarks.enabled, or give the controller --node-marks.",
)


def read_policy(obj: Object) -> Policy | Explanation:
    """Returns the policy, or why its spec is invalid. The CRD cannot express every rule."""
    metadata = obj["metadata"]
    owner = Owner(metadata["name"], metadata["namespace"], metadata["uid"], kinds.POLICY.name)
    try:
        return Policy(owner, PolicySpec.stored(obj["spec"]))
    except ValidationError as error:
        lines = (f"spec.{explain(PolicySpec, problem)}" for problem in error.errors()[:10])
        return Explanation(PolicyReason.INVALID_SPEC, "\n".join(lines))


def spec_problem(policy: Policy, catalog: Catalog) -> Explanation | None:
    template, preflight = policy.spec.template, Preflight()
    check_spec(template, catalog, preflight)
    if preflight.refusals:
        message = "\n".join(map(str, preflight.refusals)).replace("spec.", "spec.template.")
        return Explanation(preflight.refusals[0].reason, clip(message, 4096))
    gate, found = policy.spec.gate_taint, []
    if policy.interval is not None and policy.interval.total_seconds() < 1:
        found.append("spec.interval leaves no time. Give 1s or more, or remove it.")
    if template.preemption_policy == "PreemptLowerPriority":
        found.append("spec.template.preemptionPolicy: a policy yields to other pods. Remove it.")
    if template.target.max_nodes:
        found.append("spec.template.target.maxNodes has no meaning here. Use spec.maxTesting.")
    if template.target.partners:
        found.append("spec.template.target.partners: a policy chooses its partners. Remove it.")
    if any(each.key == gate for each in template.target.taint_selectors or ()):
        found.append(
            "spec.template.target.taintSelectors has the gateTaint, so a node would leave the "
            "policy when it passed. Remove the selector; the pods tolerate the gate."
        )
    reserved = *_RESERVED_TAINTS, *(vendor.taint for vendor in catalog.vendors.values())
    if gate and gate.startswith(reserved):
        found.append(
            "spec.gateTaint is a taint of Kubernetes, of nvcre or of all GPU nodes, which a pass "
            "must not remove. Choose a key of your own."
        )
    return Explanation(PolicyReason.INVALID_SPEC, " ".join(found)) if found else None


def retest_of(
    template: CertificationSpec, index: int, nodes: Collection[Node], catalog: Catalog
) -> Retest:
    """Returns a category as the retest planner takes it, with the fewest nodes that run it."""
    options, least, per_rail = template.options_for(index), 1, False
    for node in nodes:
        site = Site(
            platform=catalog.platform_of(node.provider_id, node.labels),
            architecture=architecture_of(node.product),
            gpus_per_node=node.gpus.usable or None,
            **gpus.site_fields([node]),
        )
        with suppress(CatalogError):  # The first Certification's refusal will report it.
            recipe = resolve(catalog, template, index, site, Installation())
            per_rail = check_of(recipe).per_rail
            alone = recipe.launch == "pod" or options.test_scale == "intra-node"
            wanted = 2 if per_rail else 1 if alone else options.nodes_per_job or 2
            least = max(least, smallest_size(recipe, wanted) or 1)
    return Retest(template.categories[index].wire(), options.wire(), least, per_rail)


def lockouts(
    keys: Iterable[str | None], daemon_sets: Collection[DaemonSet], nodes: Collection[Node]
) -> Explanation | None:
    """Returns which of the taints would keep a node from ever being tested."""
    message = " ".join(why for key in keys if key and (why := lockout(daemon_sets, nodes, key)))
    return Explanation(PolicyReason.TAINT_NOT_TOLERATED, message) if message else None


def fleet_problem(policy: Policy, nodes: Collection[object], least: int) -> Explanation | None:
    if not nodes:
        message = targets.no_match(policy.spec.template.target).replace("spec.", "spec.template.")
        return Explanation(PolicyReason.NO_NODES, message)
    if (limit := policy.spec.testing_limit(len(nodes))) < min(least, len(nodes)):
        return Explanation(
            PolicyReason.BUDGET_TOO_SMALL,
            f"maxTesting allows {count(limit, 'node')} at once, and the template takes {least}. "
            "Raise it, or lower nodesPerJob.",
        )
    return None
