{{/*
The init containers of a pool with an execution environment. Takes the pool. The first copies the engine's Python files
from Troupe's image, and the second is a native sidecar that runs them in the user's image.
*/}}
{{- define "troupe.engineContainers" -}}
{{- $environment := .executionEnvironment -}}
- name: install-engine
  {{- include "troupe.image" .image | nindent 2 }}
  command: [python, -m, troupe_rte.install_engine, /troupe, /state/8000]
  {{- include "troupe.restricted" . | nindent 2 }}
  resources: {{ toJson ($environment.rteResources | default dict) }}
  volumeMounts:
    - {name: troupe, mountPath: /troupe}
    - {name: state, mountPath: /state}
{{- /* The engine has no probes. If the image is unsuitable, the RTE must start all the same, to report that. */}}
- name: engine
  image: {{ quote $environment.image }}
  imagePullPolicy: {{ $environment.imagePullPolicy | default .image.pullPolicy }}
  restartPolicy: Always
  {{- /* Without a command, the image keeps its entrypoint. */}}
  args: {{ list "/bin/sh" "/troupe/start" "/troupe-socket" $environment.python | compact | toJson }}
  {{- /* Playbooks can read all of this environment, so it has neither values from Secrets nor the RTE's settings. */}}
  {{- $env := list }}
  {{- range .env }}
  {{- $isSetting := regexMatch "^(RTE_.*|TLS_(CA|CERT|KEY)_FILE|ANSIBLE_PATH|LISTEN_HOST|PGPASSWORD)$" .name }}
  {{- if and (hasKey . "value") (or (not $isSetting) (eq .name "RTE_SPEEDUPS")) }}{{ $env = append $env . }}{{ end }}
  {{- end }}
  {{- with $env }}
  env: {{ toJson . }}
  {{- end }}
  {{- include "troupe.restricted" . | nindent 2 }}
  resources: {{ toJson .resources }}
  volumeMounts:
    - {name: troupe, mountPath: /troupe, readOnly: true}
    {{- /* ssh refuses to run for a uid without an account, and the image's own file is read-only. */}}
    - {name: troupe, mountPath: /etc/passwd, subPath: passwd, readOnly: true}
    - {name: engine-socket, mountPath: /troupe-socket}
    {{- /* The engine gets the workspaces and the cache, but not the spool with other Jobs' output. */}}
    - {name: state, mountPath: /state/8000/w, subPath: 8000/w}
    - {name: state, mountPath: /state/8000/cache, subPath: 8000/cache, readOnly: true}
    - {name: tmp, mountPath: /tmp}
    {{- range .volumeMounts }}
    - {{ toJson . }}
    {{- end }}
{{- end }}
