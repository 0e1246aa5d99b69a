# What the sidecar needs. The operator's own role has no EndpointSlices, and its chart takes no extra rules.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: flink-rest-gateway-sidecar
rules:
  - apiGroups: [""]
    resources: [services]
    verbs: [list, watch]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: flink-rest-gateway-sidecar
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: flink-rest-gateway-sidecar
subjects:
  - kind: ServiceAccount
    name: flink-operator
    namespace: flink-operator   # EDIT: the operator's namespace
