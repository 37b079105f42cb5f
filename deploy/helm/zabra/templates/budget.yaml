apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "zabra.name" . }}
  {{- include "zabra.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "zabra.selector" . | nindent 6 }}
