# A service with the probe, and the agent beside it. It meets the `restricted` Pod Security Standard,
# and needs Kubernetes 1.29. Put your own image and process name in place of `shop`.
#
#   kubectl create secret generic profpack-store --from-env-file=store.env    # the AWS_* variables
#   kubectl exec deploy/shop -c profpack -- profpack capture --agent /bundles/agent.sock -o - >shop.tar
apiVersion: apps/v1
kind: Deployment
metadata:
  name: shop
spec:
  selector:
    matchLabels: {app: shop}
  template:
    metadata:
      labels: {app: shop}
    spec:
      shareProcessNamespace: true
      automountServiceAccountToken: false
      # With one user and group for both containers, the agent needs no capability.
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        - name: probe
          image: profpack:0.1.0
          command: [cp, /usr/lib/x86_64-linux-gnu/profpack/libprofpack-probe.so, /probe]
          volumeMounts:
            - {name: probe, mountPath: /probe}
          securityContext: &confined
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
        # It starts first and ends last, so it sees the service's death.
        - name: profpack
          image: profpack:0.1.0
          restartPolicy: Always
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
            - --tag=namespace=$(NAMESPACE)
            - --tag=node=$(NODE)
          env:
            - {name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
            - {name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
          envFrom:
            - secretRef: {name: profpack-store}
          volumeMounts:
            - {name: bundles, mountPath: /bundles}
          resources:
            requests: {cpu: 10m, memory: 64Mi}
            limits: {memory: 512Mi}
          securityContext: *confined
      containers:
        - name: shop
          image: shop:1.0
          env:
            - {name: LD_PRELOAD, value: /probe/libprofpack-probe.so}
            # Where the node has Yama, as Ubuntu does, the agent could not read sleeping threads
            # without this. It admits the processes of the pod's user, and no others.
            - {name: PROFPACK_PROBE, value: ptracer=any}
          volumeMounts:
            - {name: probe, mountPath: /probe, readOnly: true}
          securityContext: *confined
      volumes:
        - name: probe
          emptyDir: {sizeLimit: 16Mi}
        - name: bundles
          emptyDir: {sizeLimit: 256Mi}
