apiVersion: v2
name: zabra
description: A secured zabra ensemble
type: application
version: 0.1.0
# A server's id is its pod's label apps.kubernetes.io/pod-index, counted from 1.
kubeVersion: ">=1.28.0-0"
