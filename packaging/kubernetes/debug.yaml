# For one capture of a pod that has no sidecar. It needs kubectl 1.31. In the namespace that it
# joins, the container's own process is pid 1.
#
#   kubectl debug POD --target CONTAINER -c profpack --image profpack:0.1.0 \
#     --profile baseline --custom debug.yaml -- sleep 1h
#   kubectl exec POD -c profpack -- profpack capture 1 -o - >pod.tar
#
# Where the pod sets one user for all its containers, leave out --custom and give --profile restricted.
env:
  - {name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
  - {name: PROFPACK_TAG, value: pod=$(POD)}
securityContext:
  runAsUser: 0
  runAsNonRoot: false
  allowPrivilegeEscalation: false
  capabilities:
    drop: [ALL]
    add: [SYS_PTRACE, DAC_OVERRIDE, SETUID, SETGID, PERFMON]
