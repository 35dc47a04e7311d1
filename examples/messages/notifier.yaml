# Tells of each failure in this namespace, and of the next success of that CronJob or Template.
#   kubectl create secret generic chat --from-literal=url=https://hooks.slack.com/services/T000/B000/XXXX
#   kubectl label secret chat troupe.run/use=notify
#   troupe notify test chat
apiVersion: troupe.run/v1alpha1
kind: Notifier
metadata: {name: chat}
spec:
  secretRef: {name: chat}
