apiVersion: troupe.run/v1alpha1
kind: Notifier
metadata: {name: team}
spec:
  when: [ApprovalNeeded, Changed, Failed]
  secretRef: {name: team-chat}
