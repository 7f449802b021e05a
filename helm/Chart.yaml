apiVersion: v2
name: mesh
description: Workers and scheduled runs for a SQLMesh or dbt project
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
