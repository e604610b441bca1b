apiVersion: v2
name: counterpoint
description: An OpenAI-compatible inference server on which each request sets its own balance of objectives
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.30.0-0" # for the preStop hook's sleep action
