{{- if include "troupe.hasConsole" . }}
{{- $release := include "troupe.name" . }}
{{- $name := print $release "-console" }}
{{- $values := .Values.console }}
{{- $oidc := $values.oidc | default dict }}
{{- $ingress := $values.ingress | default dict }}
{{- $hasPage := include "troupe.hasPage" . }}
{{- $url := $values.url | default "" }}
{{- if or $hasPage $ingress.enabled }}{{ $_ := required "console.url is required with console.enabled or console.ingress.enabled" $url }}{{ end }}
{{- $address := urlParse $url }}
{{- $host := regexReplaceAll ":[0-9]+$" $address.host "" }}
{{- if not (or (not $url) (eq $address.scheme "https") (has $host (list "localhost" "127.0.0.1"))) }}
{{- fail "console.url must start with https://, or others on the network could take over a sign-in" }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
{{ include "troupe.metadata" (list $name . "console") }}
spec:
  replicas: {{ dig "replicas" 2 $values }}
  strategy: {rollingUpdate: {maxUnavailable: 0}}
  selector:
    matchLabels: {{- include "troupe.selector" (list . "console") | nindent 6 }}
  template:
    {{- include "troupe.podMetadata" (list . $values "console") | nindent 4 }}
    spec:
      {{- include "troupe.podSpec" (list . $values) | nindent 6 }}
      serviceAccountName: {{ $name }}
      containers:
        - name: console
          {{- include "troupe.image" .Values.image | nindent 10 }}
          command: [troupe-console]
          env:
            {{- if $hasPage }}
            - {name: CONSOLE_URL, value: {{ quote $url }}}
            - {name: OIDC_ISSUER, value: {{ required "console.oidc.issuer is required with console.enabled" $oidc.issuer | quote }}}
            - {name: OIDC_CLIENT_ID, value: {{ required "console.oidc.clientId is required with console.enabled" $oidc.clientId | quote }}}
            {{- with $oidc.secretName }}
            {{- include "troupe.fromSecret" (list "OIDC_CLIENT_SECRET" . ($oidc.secretKey | default "client-secret")) | nindent 12 }}
            {{- end }}
            {{- if $oidc.caSecret }}
            - {name: OIDC_CA_FILE, value: /provider/ca.crt}
            {{- end }}
            {{- range $key := list "usernameClaim" "usernamePrefix" "groupsClaim" "groupsPrefix" }}
            {{- with get $oidc $key }}
            - {name: OIDC_{{ snakecase $key | upper }}, value: {{ quote . }}}
            {{- end }}
            {{- end }}
            {{- with $oidc.scopes }}
            - {name: OIDC_SCOPES, value: {{ join " " . | quote }}}
            {{- end }}
            {{- include "troupe.fromSecret" (list "COOKIE_SECRET" $name "COOKIE_SECRET") | nindent 12 }}
            {{- end }}
            {{- if ($values.api).enabled }}
            - {name: API_ENABLED, value: "true"}
            - {name: API_TRUSTED_PROXIES, value: {{ $values.api.trustedProxies | default list | join "," | quote }}}
            {{- end }}
            - {name: SIGN_OUTS, value: {{ $name }}}
            - {name: WATCH_NAMESPACES, value: {{ include "troupe.namespaces" . | fromJsonArray | join "," | quote }}}
            - {name: TROUPE_URL, value: "http://{{ $release }}-logs:8001"}
            {{- range $values.env }}
            - {{ toJson . }}
            {{- end }}
          ports: [{name: http, containerPort: 8000}]
          {{- include "troupe.probes" . | nindent 10 }}
          {{- include "troupe.restricted" . | nindent 10 }}
          resources: {{ toJson ($values.resources | default dict) }}
          {{- with $oidc.caSecret }}
          volumeMounts: [{name: provider, mountPath: /provider, readOnly: true}]
      volumes: [{name: provider, secret: {secretName: {{ quote . }}, items: [{key: ca.crt, path: ca.crt}]}}]
          {{- end }}
---
apiVersion: v1
kind: Service
{{ include "troupe.metadata" (list $name . "console") }}
spec:
  selector: {{- include "troupe.selector" (list . "console") | nindent 4 }}
  ports: [{name: http, port: 80, targetPort: http}]
---
# The replicas record sign-outs and the API's next job id in this ConfigMap, and it owns the Leases that hold the sign-ins.
apiVersion: v1
kind: ConfigMap
{{ include "troupe.metadata" (list $name . "console") }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "troupe.metadata" (list $name . "console") }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "troupe.selector" (list . "console") | nindent 6 }}
{{- if $ingress.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
{{ include "troupe.metadata" (list $name . "console") }}
  {{- with $ingress.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  {{- with $ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  tls:
    - hosts: [{{ quote $host }}]
      {{- with $ingress.tlsSecret }}
      secretName: {{ quote . }}
      {{- end }}
  rules:
    - host: {{ quote $host }}
      http:
        {{- $paths := list (trimSuffix "/" $address.path | default "/") }}
        {{- /* AWX's clients look for /api at the root of the host, wherever the page is. */}}
        {{- if and ($values.api).enabled (not (has "/" $paths)) }}{{ $paths = append $paths "/api" }}{{ end }}
        paths:
          {{- range $paths }}
          - {path: {{ quote . }}, pathType: Prefix, backend: {service: {name: {{ $name }}, port: {name: http}}}}
          {{- end }}
{{- end }}
{{- end }}
