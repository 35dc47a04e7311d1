{{- if and .Values.operator.enabled (.Values.webhooks).enabled }}
{{- $name := print (include "troupe.name" .) "-webhooks" }}
{{- $service := .Values.webhooks.service | default dict }}
{{- $ingress := .Values.webhooks.ingress | default dict }}
apiVersion: v1
kind: Service
{{ include "troupe.metadata" (list $name . "operator") }}
  {{- with $service.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  type: {{ $service.type | default "ClusterIP" }}
  selector: {{- include "troupe.selector" (list . "operator") | nindent 4 }}
  ports: [{name: http, port: 80, targetPort: webhooks}]
{{- with $ingress.host }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
{{ include "troupe.metadata" (list $name $ "operator") }}
  {{- with $ingress.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  {{- with $ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- with $ingress.tlsSecret }}
  tls: [{hosts: [{{ quote $ingress.host }}], secretName: {{ quote . }}}]
  {{- end }}
  rules:
    - host: {{ quote . }}
      http:
        paths: [{path: /hooks, pathType: Prefix, backend: {service: {name: {{ $name }}, port: {name: http}}}}]
{{- end }}
{{- end }}
