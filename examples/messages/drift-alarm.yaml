# Tells when the check-mode CronJob of ../drift.yaml finds a host that would change, or gets no Job.
# Its failures are for notifier.yaml to tell.
apiVersion: troupe.run/v1alpha1
kind: Notifier
metadata: {name: drift-alarm}
spec:
  when: [Changed, ScheduleMissed]
  selector:
    matchLabels: {troupe.run/cronjob: drift}
  secretRef: {name: chat}
