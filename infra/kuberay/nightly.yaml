# Needs the operator's RayCronJob feature gate. A failed night is not retried: the next one counts what it left.
apiVersion: ray.io/v1
kind: RayCronJob
metadata:
  name: cpnet-nightly
spec:
  schedule: 0 2 * * *
  jobTemplate:
    clusterSelector:
      ray.io/cluster: cpnet
    entrypoint: >-
      jobs/count_nightly.py s3://cctv/archive --out s3://cctv/counts
      --cameras s3://cctv/cameras.yaml --every 1m --model models:/cpnet@champion
    submitterPodTemplate:
      spec:
        restartPolicy: Never
        automountServiceAccountToken: false
        securityContext:
          runAsNonRoot: true
          runAsUser: 1000
          seccompProfile: {type: RuntimeDefault}
        containers:
          - name: submitter
            image: cpnet:cpu
            securityContext:
              allowPrivilegeEscalation: false
              capabilities: {drop: [ALL]}
            resources:
              requests: {cpu: 100m, memory: 256Mi}
              limits: {memory: 1Gi}
