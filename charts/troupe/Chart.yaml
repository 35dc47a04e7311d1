apiVersion: v2
name: troupe
description: Run Ansible on Kubernetes, on pools of warm runtime environments
type: application
version: 0.3.0
appVersion: "0.3.0"
kubeVersion: ">=1.30.0-0"
