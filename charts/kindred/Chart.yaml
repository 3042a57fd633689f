apiVersion: v2
name: kindred
description: A second scheduler that puts services that talk to each other together
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.31.0-0"
keywords: [scheduler, extender, locality]
