"""The command lines of etcd, the Kubernetes servers and Argo's controller, all on loopback."""

from pathlib import Path

from sandbox import tools
from sandbox.credentials import Credentials

Command = list[str | Path]

_UNTHROTTLED = ["--kube-api-qps=500", "--kube-api-burst=1000"]
_DEVICE_TAINTS = "--feature-gates=DRADeviceTaints=true"
"""Device taints are off by default before Kubernetes 1.36."""


def etcd(credentials: Credentials, data: Path, address: str, peer_port: int) -> Command:
    """Both of its ports admit only the holders of this cluster's certificates."""
    peer = f"https://127.0.0.1:{peer_port}"
    tls = (
        f"cert-file={credentials.server}",
        f"key-file={credentials.server}",
        f"trusted-ca-file={credentials.authority}",
        "client-cert-auth",
    )
    return [
        tools.kubernetes_bin() / "etcd",
        f"--data-dir={data}",
        f"--listen-client-urls={address}",
        f"--advertise-client-urls={address}",
        f"--listen-peer-urls={peer}",
        f"--initial-advertise-peer-urls={peer}",
        f"--initial-cluster=default={peer}",
        *(f"--{port}{flag}" for port in ("", "peer-") for flag in tls),
        f"--quota-backend-bytes={8 << 30}",
        "--unsafe-no-fsync",
        # etcd 3.4 cannot report a watch's progress on request, which the watch cache relies on.
        "--experimental-watch-progress-notify-interval=1s",
    ]


def api_server(credentials: Credentials, port: int, etcd_address: str) -> Command:
    return [
        tools.kubernetes_bin() / "kube-apiserver",
        f"--etcd-servers={etcd_address}",
        f"--etcd-cafile={credentials.authority}",
        f"--etcd-certfile={credentials.admin}",
        f"--etcd-keyfile={credentials.admin}",
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        f"--secure-port={port}",
        f"--tls-cert-file={credentials.server}",
        f"--tls-private-key-file={credentials.server}",
        f"--client-ca-file={credentials.authority}",
        "--service-account-issuer=https://kubernetes.default.svc",
        f"--service-account-key-file={credentials.server}",
        f"--service-account-signing-key-file={credentials.server}",
        f"--kubelet-certificate-authority={credentials.authority}",
        f"--kubelet-client-certificate={credentials.admin}",
        f"--kubelet-client-key={credentials.admin}",
        "--kubelet-preferred-address-types=InternalIP",
        "--authorization-mode=Node,RBAC",
        "--allow-privileged",
        "--service-cluster-ip-range=10.96.0.0/16",
        "--enable-admission-plugins=NodeRestriction,OwnerReferencesPermissionEnforcement",
        # Nodes are made Ready, so they need not wait to have a not-ready taint removed.
        "--disable-admission-plugins=TaintNodesByCondition",
        # Endpoints may not hold a loopback address.
        "--endpoint-reconciler-type=none",
        # etcd 3.4 cannot serve it.
        "--feature-gates=WatchList=false",
        _DEVICE_TAINTS,
        # With device taints on, the scheduler and the controller manager watch DeviceTaintRules.
        "--runtime-config=resource.k8s.io/v1alpha3=true",
    ]


def controller_manager(credentials: Credentials, kubeconfig: Path) -> Command:
    return [
        tools.kubernetes_bin() / "kube-controller-manager",
        *_single(kubeconfig),
        f"--root-ca-file={credentials.authority}",
        f"--service-account-private-key-file={credentials.server}",
        f"--flex-volume-plugin-dir={kubeconfig.parent / 'volume-plugins'}",
        "--feature-gates=WatchListClient=false",
        _DEVICE_TAINTS,
        # A node then stays as Ready as its status says, with no Lease to renew.
        "--node-monitor-grace-period=8760h",
        # These two only serve real kubelets, and the first rewrites every Node as a fleet grows.
        "--controllers=*,-ttl-controller,-persistentvolume-attach-detach-controller",
    ]


def scheduler(kubeconfig: Path) -> Command:
    return [tools.kubernetes_bin() / "kube-scheduler", *_single(kubeconfig), _DEVICE_TAINTS]


def argo() -> Command:
    return [
        tools.argo_controller(),
        "--namespace=argo",
        f"--executor-image=quay.io/argoproj/argoexec:{tools.ARGO_VERSION}",
        "--qps=200",
        "--burst=400",
    ]


def argo_environment(kubeconfig: Path) -> dict[str, str]:
    return {
        "KUBECONFIG": str(kubeconfig),
        "HEALTH_HOST": "127.0.0.1",
        "LEADER_ELECTION_DISABLE": "true",
        "DEFAULT_REQUEUE_TIME": "1s",
    }


def _single(kubeconfig: Path) -> list[str]:
    return [f"--kubeconfig={kubeconfig}", "--leader-elect=false", "--secure-port=0", *_UNTHROTTLED]
