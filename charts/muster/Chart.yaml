apiVersion: v2
name: muster
description: Service discovery, a key-value store and a service mesh, on Consul's protocols
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.29.0-0"
