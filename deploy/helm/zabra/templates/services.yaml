apiVersion: v1
kind: Service
metadata:
  name: {{ include "zabra.name" . }}-servers
  {{- include "zabra.metadata" . | nindent 2 }}
spec:
  clusterIP: None
  # No server is ready until a majority have found each other.
  publishNotReadyAddresses: true
  selector:
    {{- include "zabra.selector" . | nindent 4 }}
  ports:
    - {name: peer-quic, port: 2888, protocol: UDP}
    - {name: peer-tcp, port: 2888, protocol: TCP}
    - {name: metrics, port: 9181, protocol: TCP}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "zabra.name" . }}
  {{- include "zabra.metadata" . | nindent 2 }}
spec:
  selector:
    {{- include "zabra.selector" . | nindent 4 }}
  ports:
    - {name: client-quic, port: 2181, protocol: UDP}
    - {name: client-tcp, port: 2181, protocol: TCP}
