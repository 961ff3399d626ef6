# All that `--runtime kubernetes` needs, in one namespace: kubectl apply --namespace NAME -f role.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: stackshake}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [create, get, list, watch, delete]}
  # The probes and their reports. kubectl asks with `get` for a WebSocket, and else with `create`.
  - {apiGroups: [""], resources: [pods/attach], verbs: [create, get]}
  # Where an image's Python is.
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
  # Why a pod does not start.
  - {apiGroups: [""], resources: [events], verbs: [list]}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: stackshake}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: stackshake}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: stackshake}
subjects:
  - {kind: ServiceAccount, name: stackshake}
