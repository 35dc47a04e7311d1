{{- $name := include "troupe.name" . }}
{{- $labels := merge (include "troupe.labels" (list . "monitoring") | fromYaml) (.Values.monitoring.labels | default dict) }}
{{- $metadata := dict "name" $name "namespace" .Release.Namespace "labels" $labels }}
{{- if .Values.monitoring.podMonitor }}
---
# A pod that drains has left its Service, so a ServiceMonitor would miss it.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {{ toJson $metadata }}
spec:
  namespaceSelector: {matchNames: {{ include "troupe.places" . }}}
  selector:
    matchLabels: {app.kubernetes.io/name: troupe, app.kubernetes.io/instance: {{ quote .Release.Name }}}
  # `namespace` is the Job's or the Runner's, not the pod's.
  podMetricsEndpoints: [{port: http, honorLabels: true}]
{{- end }}
{{- if .Values.monitoring.prometheusRule }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{ toJson $metadata }}
spec: {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{ merge (dict "name" (print $name "-dashboard") "labels" (dict "grafana_dashboard" "1")) $metadata | toJson }}
data:
  troupe.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
