{{- $founding := ternary .Values.founding .Release.IsInstall (kindIs "bool" .Values.founding) -}}
# What depends on the number of servers is kept out of the pods' template, so that resizing
# restarts none of them.
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "zabra.name" . }}
  {{- include "zabra.metadata" . | nindent 2 }}
data:
  FOUNDERS: {{ ternary .Values.replicas 0 $founding | quote }}
  ZABRA_SERVER: {{ include "zabra.addresses" . | quote }}
