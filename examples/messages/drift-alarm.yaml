# Tells when the check-mode CronJob of ../drift.yaml finds a host that would change, or cannot look.
apiVersion: troupe.run/v1alpha1
kind: Notifier
metadata: {name: drift-alarm}
spec:
  when: [Changed, Failed, ScheduleMissed]
  selector:
    matchLabels: {troupe.run/cronjob: drift}
  secretRef: {name: chat}
