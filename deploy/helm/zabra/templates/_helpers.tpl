{{/* A StatefulSet's name goes into a label of 63 characters, with a hash of 11. */}}
{{- define "zabra.name" -}}
{{- $name := ternary .Release.Name (printf "%s-zabra" .Release.Name) (contains "zabra" .Release.Name) -}}
{{- if gt (len $name) 52 }}{{ fail (printf "%s has over 52 characters; shorten the release's name" $name) }}{{ end -}}
{{- $name -}}
{{- end }}

{{/* What follows a pod's name in DNS. */}}
{{- define "zabra.domain" -}}
{{ include "zabra.name" . }}-servers.{{ .Release.Namespace }}.svc.{{ .Values.clusterDomain }}
{{- end }}

{{- define "zabra.addresses" -}}
{{- range until (int .Values.replicas) -}}
{{ if . }},{{ end }}{{ include "zabra.name" $ }}-{{ add1 . }}.{{ include "zabra.domain" $ }}:2181
{{- end -}}
{{- end }}

{{- define "zabra.selector" -}}
app.kubernetes.io/name: zabra
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/component: server
{{- end }}

{{- define "zabra.metadata" -}}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "zabra.selector" . | nindent 2 }}
{{- end }}

{{- define "zabra.pod" -}}
automountServiceAccountToken: false
# A Service named zabra would otherwise set variables that begin with ZABRA_.
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: 2181
  runAsGroup: 2181
  fsGroup: 2181
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
nodeSelector: {{ toJson .Values.nodeSelector }}
tolerations: {{ toJson .Values.tolerations }}
priorityClassName: {{ quote .Values.priorityClassName }}
{{- end }}

{{- define "zabra.container" -}}
image: {{ required "set image to one built from deploy/Dockerfile" .Values.image | quote }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{- define "zabra.volumes" -}}
- name: secret
  secret:
    secretName: {{ required "set secretName to a Secret made from `zabra init --superuser`" .Values.secretName | quote }}
    defaultMode: 288 # 0440
    # Naming them keeps a pod from starting without one.
    items:
      - {key: ca.pem, path: ca.pem}
      - {key: ca.key, path: ca.key}
      - {key: superuser.login, path: superuser.login}
- name: settings
  emptyDir: {medium: Memory, sizeLimit: 1Mi}
{{- end }}
