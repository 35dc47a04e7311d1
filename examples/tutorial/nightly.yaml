apiVersion: troupe.run/v1alpha1
kind: CronJob
metadata: {name: nightly-patch}
spec:
  schedule: "30 1 * * *"
  timeZone: Europe/Berlin
  launch: {templateRef: {name: patch}}
