from tests.controller.conftest import controller_kubeconfig, lab

__all__ = ["controller_kubeconfig", "lab"]
