{{- if include "troupe.hasPostgres" . }}
{{- $name := print (include "troupe.name" .) "-postgresql" }}
{{- $values := .Values.postgresql }}
apiVersion: apps/v1
kind: StatefulSet
{{ include "troupe.metadata" (list $name . "postgresql") }}
spec:
  serviceName: {{ $name }}
  selector:
    matchLabels: {{- include "troupe.selector" (list . "postgresql") | nindent 6 }}
  template:
    {{- /* The pod has no version label, so that an upgrade of Troupe does not restart the database. */}}
    {{- $pod := include "troupe.podMetadata" (list . $values "postgresql") | fromYaml }}
    {{- $_ := unset $pod.metadata.labels "app.kubernetes.io/version" }}
    {{- toYaml $pod | nindent 4 }}
    spec:
      {{- include "troupe.podSpec" (list . $values) | nindent 6 }}
      automountServiceAccountToken: false
      containers:
        - name: postgresql
          {{- $policy := ternary "IfNotPresent" .Values.image.pullPolicy (hasPrefix "docker.io/" $values.image.repository) }}
          {{- include "troupe.image" (merge (deepCopy $values.image) (dict "pullPolicy" $policy)) | nindent 10 }}
          args: [-c, max_connections=500]
          env:
            - {name: POSTGRES_USER, value: troupe}
            - {name: POSTGRES_DB, value: troupe}
            - {name: PGDATA, value: /var/lib/postgresql/data/pgdata}
            {{- include "troupe.fromSecret" (list "POSTGRES_PASSWORD" (include "troupe.keys" .) "POSTGRES_PASSWORD") | nindent 12 }}
          # When the namespace is deleted, the operator needs this long to abort its Jobs.
          lifecycle: {preStop: {exec: {command: [sleep, "10"]}}}
          ports: [{name: postgresql, containerPort: 5432}]
          startupProbe: {exec: {command: [pg_isready, -h, 127.0.0.1, -U, troupe]}, periodSeconds: 1, timeoutSeconds: 5, failureThreshold: 1800}
          readinessProbe: {exec: {command: [pg_isready, -h, 127.0.0.1, -U, troupe]}, periodSeconds: 5, timeoutSeconds: 5}
          {{- include "troupe.restricted" . | nindent 10 }}
          resources: {{ toJson $values.resources }}
          volumeMounts:
            - {name: data, mountPath: /var/lib/postgresql/data}
            - {name: run, mountPath: /var/run/postgresql}
            - {name: tmp, mountPath: /tmp}
      volumes: [{name: run, emptyDir: {}}, {name: tmp, emptyDir: {}}]
  volumeClaimTemplates:
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata: {name: data}
      # The API server adds this status and the volumeMode, and server-side apply compares the templates as a whole.
      status: {phase: Pending}
      spec:
        volumeMode: Filesystem
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: {{ quote $values.storage.size }}}}
        {{- with $values.storage.className }}
        storageClassName: {{ quote . }}
        {{- end }}
---
apiVersion: v1
kind: Service
{{ include "troupe.metadata" (list $name . "postgresql") }}
spec:
  selector: {{- include "troupe.selector" (list . "postgresql") | nindent 4 }}
  ports: [{name: postgresql, port: 5432, targetPort: postgresql}]
{{- end }}
