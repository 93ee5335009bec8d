# An agent on every node, for services that have no sidecar. It needs Kubernetes 1.30, and a
# namespace under the `privileged` Pod Security Standard. Put your own process name in place of `shop`.
#
#   kubectl create secret generic profpack-store --from-env-file=store.env    # the AWS_* variables
#   kubectl exec POD -- profpack capture --agent /bundles/agent.sock PID -o - >any.tar
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: profpack
spec:
  selector:
    matchLabels: {app: profpack}
  template:
    metadata:
      labels: {app: profpack}
    spec:
      hostPID: true
      automountServiceAccountToken: false
      nodeSelector: {kubernetes.io/os: linux, kubernetes.io/arch: amd64}
      containers:
        - name: profpack
          image: profpack:0.1.0
          args:
            - serve
            - shop
            - --socket=/bundles/agent.sock
            - --dir=/bundles/queue
            - --max-size=200MiB
            - --history=60s
            - --every=15m
            - --jitter=1m
            - --upload=s3://profiles/prod
            - --tag=pod=$(POD)
            - --tag=node=$(NODE)
          env:
            - {name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
          envFrom:
            - secretRef: {name: profpack-store}
          volumeMounts:
            - {name: bundles, mountPath: /bundles}
          resources:
            requests: {cpu: 10m, memory: 64Mi}
            limits: {memory: 512Mi}
          securityContext:
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seccompProfile: {type: RuntimeDefault}
            # The default profile lets a container inspect only those under the same one.
            appArmorProfile: {type: Unconfined}
            capabilities:
              drop: [ALL]
              add: [SYS_PTRACE, DAC_OVERRIDE, SETUID, SETGID, PERFMON, BPF]
      volumes:
        - name: bundles
          emptyDir: {sizeLimit: 256Mi}
